// Taking completions out of a queue.
#include <endian.h>
#include <sched.h>

#include "objects.h"

enum {
	// A program that polls in a loop may have the core that the daemon needs.
	YIELD_AFTER = 2,
	LOOK_EVERY = 1 << 12,
};

int hca_follow(struct cq *cq, struct work_queue *q, uint32_t id)
{
	pthread_mutex_lock(&cq->mutex);
	bool room = hca_reserve(&cq->queues);
	if (room)
		hca_insert(&cq->queues, &q->entry, id);
	pthread_mutex_unlock(&cq->mutex);
	return room ? 0 : ENOMEM;
}

static void report(const struct ring_completion *c, const struct work_queue *q, struct ibv_wc *wc, uint64_t *timestamp)
{
	*wc = (struct ibv_wc){
		.wr_id = c->wrid, .status = c->status, .opcode = c->opcode, .byte_len = c->byte_len, .wc_flags = c->flags,
		.imm_data = c->flags & IBV_WC_WITH_INV ? c->imm : htobe32(c->imm),
		.qp_num = q->qp->ibv.qp_num, .src_qp = c->src_qpn, .slid = c->slid, .sl = q->sl ? q->sl : c->sl,
	};
	*timestamp = c->timestamp;
}

static int take(struct cq *cq, struct ibv_wc *wc, uint64_t *timestamp)
{
	struct connection *connection = connection_of(cq->ibv.context);
	const struct ring_completion *c;
	if (connection->fd < 0)
		return hca_refuse(NULL, "ibv_poll_cq", ENODEV, "the device was opened before a fork, and is the parent's; open it anew");
	if (load_acquire(cq->shared->attention) & RING_OVERRUN)
		return hca_refuse(NULL, "ibv_poll_cq", EOVERFLOW, "the queue overran its depth of %d, or a fault broke it, and is unusable; "
				  "poll more often, or make it as deep as the work queues that feed it", cq->ibv.cqe);
	if (cq->oldest_held) {
		struct ring_completion held;
		struct work_queue *q = hca_take_held(cq, &held);
		report(&held, q, wc, timestamp);
		depart(q, held.position);
		return 0;
	}
	while ((c = published(cq, cq->next))) {
		struct work_queue *q = hca_queue_of(cq, c);
		uint64_t position = c->position;
		if (q)
			report(c, q, wc, timestamp);
		store_release(cq->indices->head, ++cq->next);
		if (q) {
			depart(q, position);
			return 0;
		}
	}
	if (hca_lost(connection) || (cq->empty_polls % LOOK_EVERY == LOOK_EVERY - 1 && hca_look(connection)))
		return hca_refuse(NULL, "ibv_poll_cq", ENODEV, "the daemon is gone; start it again, and open the device anew");
	return ENOENT;
}

// end_poll unlocks a queue after a poll that has found something or not.
static void end_poll(struct cq *cq, bool found)
{
	struct context *c = context_of(cq->ibv.context);
	unsigned empty_polls = cq->empty_polls = found ? 0 : cq->empty_polls + 1;
	pthread_mutex_unlock(&cq->mutex);
	if (!found)
		hca_release_sends(c);
	if (empty_polls >= YIELD_AFTER)
		sched_yield();
}

int hca_take_one(struct cq *cq, struct ibv_wc *wc, uint64_t *timestamp, bool begins)
{
	pthread_mutex_lock(&cq->mutex);
	int error = take(cq, wc, timestamp);
	end_poll(cq, !error || !begins);
	return error;
}

int hca_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct cq *cq = cq_of(ibv);
	int taken = 0, error = 0;
	uint64_t unused;
	pthread_mutex_lock(&cq->mutex);
	while (taken < count && !(error = take(cq, &wc[taken], &unused)))
		taken++;
	end_poll(cq, taken > 0);
	return taken || error == ENOENT ? taken : -error;
}
