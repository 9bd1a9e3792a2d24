// Completion queues. Only the daemon produces into them, so each is one ring.
#include "objects.h"

static void locate(struct cq *cq, const struct ring_cq_layout *layout)
{
	char *arena = context_of(cq->ibv.context)->arena;
	cq->shared = (struct ring_cq_shared *)(arena + layout->offset);
	cq->indices = (struct ring_cq_ring_shared *)(arena + cq->shared->rings[RING_DAEMON_RING]);
	cq->slots = (struct ring_cq_slot *)(cq->indices + 1);
	for (cq->mask = 0; cq->mask + 1 < layout->depth;)
		cq->mask = 2 * cq->mask + 1;
	cq->next = 0;
	cq->ibv.cqe = (int)layout->depth;
	store_release(cq->indices->watched, 1);
}

struct cq *hca_create_cq(const char *verb, struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, int64_t depth)
{
	struct context *c = context_of(context);
	struct ctl_create_cq request = {
		.depth = depth, .channel = attr->channel ? channel_of(attr->channel)->handle : 0,
		.timestamps = (attr->wc_flags & (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)) != 0,
	};
	struct ring_cq_layout layout;
	if (attr->comp_vector >= (unsigned)context->num_comp_vectors)
		return hca_null(hca_refuse(&c->connection, verb, EINVAL, "comp_vector is %d, and the device has only vector 0", (int)attr->comp_vector));
	struct cq *cq = calloc(1, sizeof *cq);
	if (!cq)
		return NULL;
	int error = hca_call(&c->connection, &(struct call){verb, CTL_OP_CREATE_CQ, REQUEST(request), REPLY(layout)});
	if (!error) {
		cq->ibv = (struct ibv_cq){.context = context, .channel = attr->channel, .cq_context = attr->cq_context, .handle = layout.handle};
		pthread_mutex_init(&cq->mutex, NULL);
		locate(cq, &layout);
		if ((error = hca_enlist(c, &c->cqs, &cq->entry, layout.handle)))
			hca_destroy(&c->connection, verb, CTL_OP_DESTROY_CQ, layout.handle);
	}
	if (error) {
		free(cq);
		return hca_null(error);
	}
	if (attr->channel) {
		__atomic_add_fetch(&attr->channel->refcnt, 1, __ATOMIC_RELAXED);
		add_reference(&channel_of(attr->channel)->references);
	}
	return cq;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context, struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {.cq_context = cq_context, .channel = channel, .comp_vector = comp_vector};
	struct cq *cq = hca_create_cq(__func__, context, &attr, cqe);
	return cq ? &cq->ibv : NULL;
}

int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	struct cq *cq = cq_of(ibv);
	struct ctl_resize_cq request = {.depth = cqe, .handle = ibv->handle};
	struct ring_cq_layout layout;
	pthread_mutex_lock(&cq->mutex);
	int error = CALL(connection_of(ibv->context), .op = CTL_OP_RESIZE_CQ, REQUEST(request), REPLY(layout));
	if (!error)
		locate(cq, &layout);
	pthread_mutex_unlock(&cq->mutex);
	return error;
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct context *c = context_of(ibv->context);
	struct cq *cq = cq_of(ibv);
	int error = hca_destroy(&c->connection, __func__, CTL_OP_DESTROY_CQ, ibv->handle);
	if (error)
		return error;
	if (ibv->channel) {
		pthread_mutex_lock(&c->mutex);
		hca_remove(&c->cqs, &cq->entry);
		hca_backlog_drop(channel_of(ibv->channel), cq);
		pthread_mutex_unlock(&c->mutex);
	}
	hca_delist(c, __func__, &c->cqs, &cq->entry);
	if (ibv->channel) {
		__atomic_sub_fetch(&ibv->channel->refcnt, 1, __ATOMIC_RELAXED);
		hca_release_channel(channel_of(ibv->channel));
	}
	free(cq->queues.buckets);
	free(cq);
	return 0;
}

int hca_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	enum { ARMED = RING_ARMED_ANY | RING_ARMED_SOLICITED };
	struct cq *cq = cq_of(ibv);
	if (hca_lost(connection_of(ibv->context)))
		return ENODEV;
	pthread_mutex_lock(&cq->mutex);
	uint32_t *word = &cq->shared->arms[RING_CHANNEL], arm = load_acquire(*word);
	if ((arm & ~ARMED) == load_acquire(cq->fired_arming)) // the daemon signals before it disarms
		arm &= ~ARMED;
	uint32_t mode = solicited_only && !(arm & RING_ARMED_ANY) ? RING_ARMED_SOLICITED : RING_ARMED_ANY;
	if (!(arm & ARMED)) { // the daemon may have yet to announce what is there
		uint64_t tail = load_acquire(cq->indices->tail);
		store_release(cq->indices->armed_at, tail > cq->next ? tail : cq->next);
	}
	__atomic_store_n(word, ((arm >> RING_ARM_BITS) + 1) << RING_ARM_BITS | mode, __ATOMIC_SEQ_CST);
	full_fence();
	pthread_mutex_unlock(&cq->mutex);
	if (ibv->channel)
		hca_backlog_note_arming(channel_of(ibv->channel));
	hca_release_sends(context_of(ibv->context));
	return 0;
}
