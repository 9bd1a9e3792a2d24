// Posting lists of work requests.
#include <endian.h>

#include "objects.h"

static void draft_target(struct qp *qp, struct ring_send_slot *slot, const struct ibv_send_wr *wr)
{
	bool sends = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM;
	bool invalidates = wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_SEND_WITH_INV;
	slot->imm = invalidates ? wr->invalidate_rkey : be32toh(wr->imm_data);
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		if (sends) // the daemon fails any other, whose fields hold no address handle
			hca_draft_datagram(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	} else if (wr->opcode == IBV_WR_BIND_MW) {
		hca_draft_bind(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	} else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		slot->remote_addr = wr->wr.atomic.remote_addr;
		slot->rkey = wr->wr.atomic.rkey;
		slot->compare = wr->wr.atomic.compare_add;
		slot->operand = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? wr->wr.atomic.swap : wr->wr.atomic.compare_add;
	} else {
		slot->remote_addr = wr->wr.rdma.remote_addr;
		slot->rkey = wr->wr.rdma.rkey;
	}
}

static void draft_data(struct qp *qp, const struct ibv_send_wr *wr)
{
	if (wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_BIND_MW)
		return;
	if (!(wr->send_flags & IBV_SEND_INLINE) || wr->num_sge < 0)
		hca_draft_list(qp, wr->num_sge, wr->sg_list);
	else
		for (int i = 0; i < wr->num_sge; i++)
			hca_draft_inline(qp, (const void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
}

int hca_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = qp_of(ibv);
	uint32_t whole = 0;
	hca_begin_posts(qp);
	for (; wr; wr = wr->next, whole++) {
		struct ring_send_slot *slot = hca_draft(qp, wr->wr_id, wr->opcode, wr->send_flags);
		if (slot) {
			draft_target(qp, slot, wr);
			draft_data(qp, wr);
		}
		if (qp->failure) {
			*bad = wr;
			break;
		}
	}
	return hca_end_posts(qp, whole);
}

static int put_receive(struct qp *qp, const struct ibv_recv_wr *wr)
{
	const char *verb = "ibv_post_recv";
	struct connection *c = connection_of(qp->ibv.context);
	struct work_queue *q = &qp->recv;
	if (hca_lost(c))
		return hca_refuse(c, verb, ENODEV, "the daemon is gone, or the device was opened before a fork");
	if (q->srq || load_acquire(qp->shared->state) == IBV_QPS_RESET)
		return hca_refuse(c, verb, EINVAL, "qp %#x %s", qp->ibv.qp_num, q->srq ? "uses a shared receive queue; post there" : "has not reached INIT");
	if ((unsigned)wr->num_sge > q->max_sge)
		return hca_refuse(c, verb, EINVAL, "num_sge is %d, and the queue pair's max_recv_sge is %u", wr->num_sge, q->max_sge);
	if (q->next - load_acquire(q->freed) >= q->depth)
		return hca_refuse(NULL, verb, ENOMEM, "the receive queue of qp %#x is full with %u receives; "
				  "each keeps its slot until its completion has been polled", qp->ibv.qp_num, q->depth);
	struct ring_recv_slot *slot = ring_slot(&q->ring, q->next++);
	slot->wrid = wr->wr_id;
	if ((slot->sges = wr->num_sge))
		memcpy(slot + 1, wr->sg_list, wr->num_sge * sizeof *wr->sg_list);
	store_release(slot->stamp, (uint32_t)q->next);
	return 0;
}

int hca_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = qp_of(ibv);
	int error = 0;
	pthread_mutex_lock(&qp->recv.mutex);
	while (wr && !(error = put_receive(qp, wr)))
		wr = wr->next;
	if (error)
		*bad = wr;
	// The daemon looks at receives only when a message comes, or when it flushes.
	full_fence();
	if (error != ENODEV && load_acquire(qp->shared->state) == IBV_QPS_ERR)
		hca_ring_doorbell(qp);
	if (context_of(ibv->context)->strict)
		hca_announce(context_of(ibv->context), ibv->qp_num, 0);
	pthread_mutex_unlock(&qp->recv.mutex);
	return error;
}
