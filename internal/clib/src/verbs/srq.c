// Shared receive queues. A slot's word holds its stamp, above the name of the queue that has claimed it.
#include "objects.h"

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct context *c = context_of(pd->context);
	struct ctl_create_srq request = {.depth = init->attr.max_wr, .sge = init->attr.max_sge, .pd = pd->handle};
	struct ctl_srq made;
	struct srq *srq = calloc(1, sizeof *srq);
	if (!srq)
		return NULL;
	int error = CALL(&c->connection, .op = CTL_OP_CREATE_SRQ, REQUEST(request), REPLY(made));
	if (error) {
		free(srq);
		return hca_null(error);
	}
	*srq = (struct srq){
		.ibv = {.context = pd->context, .srq_context = init->srq_context, .pd = pd, .handle = made.handle},
		.ring = ring_at(c, made.slots), .shared = (struct ring_srq_shared *)(c->arena + made.layout.offset),
		.depth = made.layout.depth, .max_sge = made.layout.sge, .mutex = PTHREAD_MUTEX_INITIALIZER, .used = calloc(made.slots.mask + 1, 1),
	};
	if (!srq->used || hca_enlist(c, &c->srqs, &srq->entry, made.handle)) {
		ibv_destroy_srq(&srq->ibv);
		return hca_null(ENOMEM);
	}
	init->attr.max_sge = srq->max_sge;
	return &srq->ibv;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	struct ctl_srq_limit request = {.limit = attr->srq_limit, .handle = srq->handle};
	if (mask & ~IBV_SRQ_LIMIT)
		return REFUSE(connection_of(srq->context), mask & IBV_SRQ_MAX_WR ? EOPNOTSUPP : EINVAL, "only IBV_SRQ_LIMIT can be changed");
	return mask ? CALL(connection_of(srq->context), .op = CTL_OP_LIMIT_SRQ, REQUEST(request)) : 0;
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	struct ctl_srq_limit armed;
	int error = CALL(connection_of(srq->context), .op = CTL_OP_QUERY_SRQ, REQUEST(srq->handle), REPLY(armed));
	if (!error)
		*attr = (struct ibv_srq_attr){srq_of(srq)->depth, srq_of(srq)->max_sge, armed.limit};
	return error;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct context *c = context_of(ibv->context);
	struct srq *srq = srq_of(ibv);
	int error = hca_destroy(&c->connection, __func__, CTL_OP_DESTROY_SRQ, ibv->handle);
	if (error)
		return error;
	hca_delist(c, __func__, &c->srqs, &srq->entry);
	free(srq->used);
	free(srq);
	return 0;
}

static uint64_t word_for(uint64_t position, uint32_t claimant) { return (position + 1) << 32 | claimant; }

static int put(struct srq *srq, const struct ibv_recv_wr *wr)
{
	const char *verb = "ibv_post_srq_recv";
	struct connection *c = connection_of(srq->ibv.context);
	if (hca_lost(c))
		return hca_refuse(c, verb, ENODEV, "the daemon is gone, or the device was opened before a fork");
	if ((unsigned)wr->num_sge > srq->max_sge)
		return hca_refuse(c, verb, EINVAL, "num_sge is %d, and the queue's max_sge is %u", wr->num_sge, srq->max_sge);
	if (srq->posted - load_acquire(srq->freed) >= srq->depth)
		return hca_refuse(NULL, verb, ENOMEM, "the queue is full with %u receives; each keeps its slot until its completion has been polled", srq->depth);
	struct ring_srq_slot *slot;
	// A slot that is still claimed gets the stamp of this lap, and is passed over.
	for (; slot = ring_slot(&srq->ring, srq->next), load_acquire(srq->used[srq->next & srq->ring.mask]); srq->next++)
		store_release(slot->word, word_for(srq->next, (uint32_t)load_acquire(slot->word)));
	store_release(slot->word, load_acquire(slot->word) | RING_NOBODY);
	store_release(srq->used[srq->next & srq->ring.mask], 1);
	slot->wrid = wr->wr_id;
	slot->ordinal = srq->posted++;
	if ((slot->sges = wr->num_sge))
		memcpy(slot + 1, wr->sg_list, wr->num_sge * sizeof *wr->sg_list);
	store_release(srq->shared->posted, srq->posted);
	store_release(slot->word, word_for(srq->next++, 0));
	return 0;
}

int hca_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct srq *srq = srq_of(ibv);
	int error = 0;
	pthread_mutex_lock(&srq->mutex);
	while (wr && !(error = put(srq, wr)))
		wr = wr->next;
	if (context_of(ibv->context)->strict)
		hca_announce(context_of(ibv->context), 0, ibv->handle);
	pthread_mutex_unlock(&srq->mutex);
	if (error)
		*bad = wr;
	return error;
}

void hca_srq_free(struct srq *srq, uint64_t position)
{
	if (__atomic_exchange_n(&srq->used[position & srq->ring.mask], 0, __ATOMIC_ACQ_REL))
		__atomic_add_fetch(&srq->freed, 1, __ATOMIC_RELEASE);
}

void hca_srq_free_claims(struct srq *srq, uint32_t claimant)
{
	for (uint64_t i = 0; i <= srq->ring.mask; i++) {
		struct ring_srq_slot *slot = ring_slot(&srq->ring, i);
		if (load_acquire(srq->used[i]) && (uint32_t)load_acquire(slot->word) == claimant)
			hca_srq_free(srq, i);
	}
}
