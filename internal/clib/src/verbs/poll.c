// Taking completions out of a queue.
#include <endian.h>
#include <sched.h>

#include "objects.h"

enum {
	// A program that polls in a loop may have the core that the daemon needs.
	YIELD_AFTER = 2,
	LOOK_EVERY = 1 << 12,
};

static struct ring_completion *published(const struct cq *cq, uint64_t position)
{
	struct ring_cq_slot *slot = &cq->slots[position & cq->mask];
	return load_acquire(slot->stamp) == position + 1 ? &slot->completion : NULL;
}

// depart frees a request's slot. Its completion's slot must be free first, or the next could find no room.
static void depart(struct work_queue *q, uint64_t position)
{
	if (q->srq)
		hca_srq_free(q->srq, position);
	else
		store_release(q->freed, position + 1);
}

int hca_follow(struct cq *cq, struct work_queue *q, uint32_t id)
{
	pthread_mutex_lock(&cq->mutex);
	bool room = hca_reserve(&cq->queues);
	if (room)
		hca_insert(&cq->queues, &q->entry, id);
	pthread_mutex_unlock(&cq->mutex);
	return room ? 0 : ENOMEM;
}

void hca_forget(struct cq *cq, struct work_queue *q)
{
	pthread_mutex_lock(&cq->mutex);
	hca_remove(&cq->queues, &q->entry);
	// The others move up over its completions, and keep their order. A forked child leaves the parent's queue alone.
	uint64_t end = cq->next, kept;
	while (!hca_lost(connection_of(cq->ibv.context)) && published(cq, end))
		end++;
	for (kept = end; end != cq->next;) {
		struct ring_completion *c = published(cq, --end);
		if (c->queue == q->entry.handle)
			depart(q, c->position);
		else
			*published(cq, --kept) = *c;
	}
	if (kept != cq->next)
		store_release(cq->indices->head, cq->next = kept);
	pthread_mutex_unlock(&cq->mutex);
}

int hca_take(struct cq *cq, struct ibv_wc *wc)
{
	struct connection *connection = connection_of(cq->ibv.context);
	const struct ring_completion *c;
	if (connection->fd < 0)
		return hca_refuse(NULL, "ibv_poll_cq", ENODEV, "the device was opened before a fork, and is the parent's; open it anew");
	if (load_acquire(cq->shared->attention) & RING_OVERRUN)
		return hca_refuse(NULL, "ibv_poll_cq", EOVERFLOW, "the queue overran its depth of %d, or a fault broke it, and is unusable; "
				  "poll more often, or make it as deep as the work queues that feed it", cq->ibv.cqe);
	while ((c = published(cq, cq->next))) {
		struct entry *owner = hca_find(&cq->queues, c->queue);
		struct work_queue *q = owner ? container_of(owner, struct work_queue, entry) : NULL;
		uint64_t position = c->position;
		if (q) {
			*wc = (struct ibv_wc){
				.wr_id = c->wrid, .status = c->status, .opcode = c->opcode, .byte_len = c->byte_len, .wc_flags = c->flags,
				.imm_data = c->flags & IBV_WC_WITH_INV ? c->imm : htobe32(c->imm),
				.qp_num = q->qp->ibv.qp_num, .src_qp = c->src_qpn, .slid = c->slid, .sl = q->sl ? q->sl : c->sl,
			};
			cq->timestamp = c->timestamp;
		}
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

void hca_end_poll(struct cq *cq, bool found)
{
	struct context *c = context_of(cq->ibv.context);
	unsigned empty_polls = cq->empty_polls = found ? 0 : cq->empty_polls + 1;
	pthread_mutex_unlock(&cq->mutex);
	if (!found)
		hca_release_sends(c);
	if (empty_polls >= YIELD_AFTER)
		sched_yield();
}

int hca_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct cq *cq = cq_of(ibv);
	int taken = 0, error = 0;
	pthread_mutex_lock(&cq->mutex);
	while (taken < count && !(error = hca_take(cq, &wc[taken])))
		taken++;
	hca_end_poll(cq, taken > 0);
	return taken || error == ENOENT ? taken : -error;
}
