// Writing send requests into their ring, for both ways of posting.
#include <unistd.h>

#include "objects.h"

#define FAIL(qp, error, ...) \
	((qp)->draft = NULL, (qp)->failure = hca_refuse(connection_of((qp)->ibv.context), "ibv_post_send", error, __VA_ARGS__))

void hca_begin_posts(struct qp *qp)
{
	pthread_mutex_lock(&qp->send.mutex);
	qp->drafts = 0;
	qp->draft = NULL;
	qp->failure = 0;
	if (hca_lost(connection_of(qp->ibv.context)))
		FAIL(qp, ENODEV, "the daemon is gone, or the device was opened before a fork");
	else if (load_acquire(qp->shared->state) < IBV_QPS_RTS)
		FAIL(qp, EINVAL, "qp %#x has not reached RTS", qp->ibv.qp_num);
}

struct ring_send_slot *hca_draft(struct qp *qp, uint64_t id, unsigned opcode, unsigned flags)
{
	enum { PASSED_ON = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED };
	uint64_t position = qp->send.next + qp->drafts;
	if (qp->failure)
		return NULL;
	if (opcode > IBV_WR_SEND_WITH_INV) {
		FAIL(qp, EINVAL, "opcode %u is no operation of this device", opcode);
	} else if (flags & ~(PASSED_ON | IBV_SEND_INLINE)) {
		FAIL(qp, EINVAL, "send_flags has the unknown bits %#x", flags & ~(PASSED_ON | IBV_SEND_INLINE));
	} else if (position - load_acquire(qp->send.freed) >= qp->send.depth) {
		// Some programs post until this happens, so the daemon's log is spared it.
		qp->draft = NULL;
		qp->failure = hca_refuse(NULL, "ibv_post_send", ENOMEM, "the send queue of qp %#x is full with %u requests; "
					 "each keeps its slot until its own completion, or a later signaled one's, has been polled", qp->ibv.qp_num, qp->send.depth);
	} else {
		struct ring_send_slot *slot = qp->draft = ring_slot(&qp->send.ring, position);
		// All but the stamp, which the daemon may be looking at.
		memset(&slot->wrid, 0, sizeof *slot - offsetof(struct ring_send_slot, wrid));
		slot->wrid = id;
		slot->opcode = opcode + 1;
		slot->flags = (flags & PASSED_ON) | (qp->signal_all ? IBV_SEND_SIGNALED : 0);
		qp->drafts++;
	}
	return qp->draft;
}

void hca_draft_list(struct qp *qp, size_t count, const struct ibv_sge *list)
{
	if (!qp->draft || !count)
		return;
	if (count > qp->send.max_sge) {
		FAIL(qp, ENOMEM, "num_sge is %zd, and the queue pair's max_send_sge is %u", (ssize_t)count, qp->send.max_sge);
		return;
	}
	qp->draft->sges = count;
	memcpy(qp->draft + 1, list, count * sizeof *list);
}

void hca_draft_inline(struct qp *qp, const void *data, size_t length)
{
	struct ring_send_slot *slot = qp->draft;
	if (!slot || !length)
		return;
	if (length > qp->max_inline - slot->inline_len) {
		FAIL(qp, ENOMEM, "the inline data has at least %zu B, and the queue pair's max_inline_data is %u", slot->inline_len + length, qp->max_inline);
		return;
	}
	memcpy((char *)(slot + 1) + slot->inline_len, data, length);
	slot->inline_len += length;
}

void hca_draft_datagram(struct qp *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	if (qp->draft && !ah)
		FAIL(qp, EINVAL, "a send on a UD queue pair needs an address handle");
	if (qp->draft) {
		qp->draft->operand = (uint64_t)ah->handle << 32 | qpn;
		qp->draft->compare = qkey;
	}
}

void hca_draft_bind(struct qp *qp, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (qp->draft && (!mw || (!info->mr && info->length)))
		FAIL(qp, EINVAL, "a bind needs its window and its region");
	struct ring_send_slot *slot = qp->draft;
	if (slot) {
		slot->imm = mw->handle;
		slot->rkey = rkey;
		slot->remote_addr = info->addr;
		slot->operand = info->length;
		slot->compare = (uint64_t)(info->mr ? info->mr->lkey : 0) << 32 | info->mw_access_flags;
	}
}

void hca_ring_doorbell(struct qp *qp)
{
	struct context *c = context_of(qp->ibv.context);
	struct ring_doorbell *bell = (struct ring_doorbell *)c->arena;
	uint32_t word = qp->bell_slot / 64;
	__atomic_fetch_or(&bell->words[word], 1ULL << qp->bell_slot % 64, __ATOMIC_SEQ_CST);
	__atomic_fetch_or(&bell->groups, 1ULL << word / RING_WORDS_PER_GROUP, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&bell->asleep, __ATOMIC_SEQ_CST) && __atomic_exchange_n(&bell->asleep, 0, __ATOMIC_SEQ_CST)) {
		NO_CANCELLATION;
		if (write(c->bell, &(uint64_t){1}, sizeof(uint64_t)) < 0)
			hca_look(&c->connection);
	}
}

int hca_end_posts(struct qp *qp, uint32_t count)
{
	int failure = qp->failure;
	for (uint32_t i = 0; i < count; i++) {
		struct ring_send_slot *slot = ring_slot(&qp->send.ring, qp->send.next++);
		store_release(slot->stamp, qp->send.next);
	}
	if (count)
		hca_ring_doorbell(qp);
	struct context *c = context_of(qp->ibv.context);
	if (count && c->strict) {
		hca_announce(c, qp->ibv.qp_num, 0);
		store_release(c->sends_held, true);
	}
	pthread_mutex_unlock(&qp->send.mutex);
	return failure;
}
