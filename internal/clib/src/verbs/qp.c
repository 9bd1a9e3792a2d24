// Queue pairs.
#include "objects.h"

static int follow(struct qp *qp, struct ctl_queue_ids ids)
{
	qp->send.next = qp->send.freed = qp->recv.next = qp->recv.freed = 0;
	int error = hca_follow(cq_of(qp->ibv.send_cq), &qp->send, ids.send);
	return error ? error : hca_follow(cq_of(qp->ibv.recv_cq), &qp->recv, ids.recv);
}

static void forget(struct qp *qp)
{
	hca_forget(cq_of(qp->ibv.send_cq), &qp->send);
	hca_forget(cq_of(qp->ibv.recv_cq), &qp->recv);
}

static int check_extensions(struct connection *c, const char *verb, const struct ibv_qp_init_attr_ex *attr)
{
	enum {
		ON_ALL = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
		ON_UC = ON_ALL | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW,
		ON_RC = ON_UC | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
			IBV_QP_EX_WITH_SEND_WITH_INV,
	};
	uint64_t offered = attr->qp_type == IBV_QPT_RC ? ON_RC : attr->qp_type == IBV_QPT_UC ? ON_UC : ON_ALL;
	if (attr->qp_type > IBV_QPT_UD)
		return hca_refuse(c, verb, EOPNOTSUPP, "queue pairs of type %d are not supported; RC, UC and UD are", attr->qp_type);
	if (attr->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_CREATE_FLAGS) ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags))
		return hca_refuse(c, verb, EOPNOTSUPP, "XRC domains, creation flags, TSO and RSS are not supported");
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && attr->send_ops_flags & ~offered)
		return hca_refuse(c, verb, EOPNOTSUPP, "send_ops_flags has %#llx, which this type of queue pair cannot do",
				  (unsigned long long)(attr->send_ops_flags & ~offered));
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq || !attr->recv_cq)
		return hca_refuse(c, verb, EINVAL, "pd, send_cq and recv_cq must all be set; the two queues may be the same");
	return 0;
}

static void describe(struct qp *qp, const struct ibv_qp_init_attr_ex *attr, const struct ctl_qp *made)
{
	struct context *c = context_of(attr->pd->context);
	qp->ibv = (struct ibv_qp){
		.context = attr->pd->context, .qp_context = attr->qp_context, .pd = attr->pd, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq,
		.srq = attr->srq, .handle = made->num, .qp_num = made->num, .state = IBV_QPS_RESET, .qp_type = attr->qp_type,
	};
	qp->shared = (struct ring_qp_shared *)(c->arena + made->layout.offset);
	qp->bell_slot = made->slot;
	qp->max_inline = made->layout.max_inline;
	qp->signal_all = attr->sq_sig_all;
	qp->send = (struct work_queue){
		.qp = qp, .ring = ring_at(c, made->send), .depth = made->layout.send_depth, .max_sge = made->layout.send_sge,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	qp->recv = (struct work_queue){
		.qp = qp, .ring = ring_at(c, made->recv), .depth = made->layout.recv_depth, .max_sge = made->layout.recv_sge,
		.mutex = PTHREAD_MUTEX_INITIALIZER, .srq = attr->srq ? srq_of(attr->srq) : NULL,
	};
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		hca_extend(qp);
}

static struct ibv_qp_cap capacities(const struct qp *qp)
{
	return (struct ibv_qp_cap){qp->send.depth, qp->recv.depth, qp->send.max_sge, qp->recv.max_sge, qp->max_inline};
}

struct ibv_qp *hca_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	const char *verb = "ibv_create_qp";
	struct context *c = context_of(context);
	int error = check_extensions(&c->connection, verb, attr);
	struct qp *qp = error ? hca_null(error) : calloc(1, sizeof *qp);
	if (!qp)
		return NULL;
	struct ctl_create_qp request = {
		.send_depth = attr->cap.max_send_wr, .recv_depth = attr->cap.max_recv_wr, .send_sge = attr->cap.max_send_sge,
		.recv_sge = attr->cap.max_recv_sge, .max_inline = attr->cap.max_inline_data, .type = attr->qp_type,
		.pd = attr->pd->handle, .send_cq = attr->send_cq->handle, .recv_cq = attr->recv_cq->handle, .srq = attr->srq ? attr->srq->handle : 0,
		.signal_all = attr->sq_sig_all != 0,
	};
	struct ctl_qp made;
	if ((error = hca_call(&c->connection, &(struct call){verb, CTL_OP_CREATE_QP, REQUEST(request), REPLY(made)}))) {
		free(qp);
		return hca_null(error);
	}
	describe(qp, attr, &made);
	if ((error = follow(qp, made.queues)) || (error = hca_enlist(c, &c->qps, &qp->entry, made.num))) {
		ibv_destroy_qp(&qp->ibv);
		return hca_null(error);
	}
	attr->cap = capacities(qp);
	return &qp->ibv;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = init->qp_context, .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq, .cap = init->cap,
		.qp_type = init->qp_type, .sq_sig_all = init->sq_sig_all, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	struct ibv_qp *qp = hca_create_qp_ex(pd->context, &attr);
	init->cap = attr.cap;
	return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return qp_of(qp)->extended ? &qp_of(qp)->ex : NULL; }

// A thread in a batch of ibv_wr calls holds the send queue's mutex already.
static bool in_own_batch(struct qp *qp) { return pthread_equal(load_acquire(qp->batcher), pthread_self()); }

static void hold_posts(struct qp *qp)
{
	if (!in_own_batch(qp))
		pthread_mutex_lock(&qp->send.mutex);
	pthread_mutex_lock(&qp->recv.mutex);
}

static void allow_posts(struct qp *qp)
{
	pthread_mutex_unlock(&qp->recv.mutex);
	if (!in_own_batch(qp))
		pthread_mutex_unlock(&qp->send.mutex);
}

// A byte holds these codes. One that is too large must stay too large.
static uint8_t code(unsigned value) { return value > UINT8_MAX ? UINT8_MAX : value; }

// Adapters report which kind of header a RoCE datagram has in place of its service level, and UCX relies on that.
static void note_port(struct qp *qp, uint8_t port)
{
	enum { ROCE_V2_IPV6 = 1, ROCE_V2_IPV4 = 2 };
	static const uint8_t mapped[12] = {[10] = 0xff, 0xff};
	union ibv_gid gid;
	if (qp->ibv.qp_type == IBV_QPT_UD && hca_is_roce(qp->ibv.context, port) && !ibv_query_gid(qp->ibv.context, port, 0, &gid))
		qp->recv.sl = memcmp(gid.raw, mapped, sizeof mapped) ? ROCE_V2_IPV6 : ROCE_V2_IPV4;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *a, int attr_mask)
{
	struct qp *qp = qp_of(ibv);
	struct ctl_modify_qp request = {
		.num = ibv->qp_num, .mask = attr_mask,
		.attr = {
			.av = hca_pack_av(&a->ah_attr), .pkey_index = a->pkey_index, .port = a->port_num, .retry_count = a->retry_cnt,
			.rnr_retry = a->rnr_retry, .max_rd_atomic = a->max_rd_atomic, .max_dest_rd_atomic = a->max_dest_rd_atomic,
			.access_flags = a->qp_access_flags, .qkey = a->qkey, .dest_qpn = a->dest_qp_num, .rqpsn = a->rq_psn, .sqpsn = a->sq_psn,
			.state = code(a->qp_state), .cur_state = code(a->cur_qp_state), .path_mtu = code(a->path_mtu), .timeout = a->timeout,
			.min_rnr_timer = a->min_rnr_timer, .en_sqd_async_notify = a->en_sqd_async_notify != 0,
		},
	};
	struct ctl_queue_ids ids;
	bool resets = attr_mask & IBV_QP_STATE && a->qp_state == IBV_QPS_RESET;
	if (resets)
		hold_posts(qp);
	int error = CALL(connection_of(ibv->context), .op = CTL_OP_MODIFY_QP, REQUEST(request), REPLY(ids));
	if (!error && attr_mask & IBV_QP_STATE)
		ibv->state = a->qp_state;
	if (!error && attr_mask & IBV_QP_PORT)
		note_port(qp, a->port_num);
	if (!error && resets) {
		forget(qp);
		error = follow(qp, ids);
		if (in_own_batch(qp)) {
			qp->draft = NULL;
			qp->failure = hca_refuse(connection_of(ibv->context), "ibv_wr_complete", EINVAL, "qp %#x was reset during the batch", ibv->qp_num);
		}
	}
	if (resets)
		allow_posts(qp);
	return error;
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask, struct ibv_qp_init_attr *init_attr)
{
	struct qp *qp = qp_of(ibv);
	struct ctl_qp_attr packed;
	int error = CALL(connection_of(ibv->context), .op = CTL_OP_QUERY_QP, REQUEST(ibv->qp_num), REPLY(packed));
	if (error)
		return error;
	*attr = hca_unpack_qp_attr(&packed);
	attr->cap = capacities(qp);
	if (attr_mask & IBV_QP_STATE)
		ibv->state = attr->qp_state;
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context, .send_cq = ibv->send_cq, .recv_cq = ibv->recv_cq, .srq = ibv->srq, .cap = attr->cap,
		.qp_type = ibv->qp_type, .sq_sig_all = qp->signal_all,
	};
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct context *c = context_of(ibv->context);
	struct qp *qp = qp_of(ibv);
	int error = hca_destroy(&c->connection, __func__, CTL_OP_DESTROY_QP, ibv->handle);
	if (error)
		return error;
	forget(qp);
	hca_delist(c, __func__, &c->qps, &qp->entry);
	free(qp);
	return 0;
}

static int change_membership(const char *verb, uint32_t op, struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct ctl_membership request = {.group.lid = lid, .qpn = qp->qp_num};
	memcpy(request.group.gid, gid->raw, sizeof request.group.gid);
	return hca_call(connection_of(qp->context), &(struct call){verb, op, REQUEST(request)});
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) { return change_membership(__func__, CTL_OP_ATTACH_MCAST, qp, gid, lid); }
int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) { return change_membership(__func__, CTL_OP_DETACH_MCAST, qp, gid, lid); }

// Only a message's last word is certain to land last.
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp, (void)op, (void)flags;
	return 0;
}
