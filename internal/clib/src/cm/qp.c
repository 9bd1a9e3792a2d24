// An identifier's queue pair, and the queues that it can be given.
#include <rdma/rdma_verbs.h>

#include "objects.h"

int rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attr, int *mask)
{
	struct id *id = id_of(rdma);
	enum ibv_qp_state state = attr->qp_state;
	struct ctl_cm_qp_query request = {.id = id->handle, .state = (unsigned)state > IBV_QPS_ERR ? IBV_QPS_ERR : state};
	struct ctl_modify_qp answer;
	int error = CM_CALL(id, .op = CTL_OP_CM_QP_ATTR, REQUEST(request), REPLY(answer));
	if (!error) {
		*attr = hca_unpack_qp_attr(&answer.attr);
		*mask = (int)answer.mask;
	}
	return hca_minus(error);
}

static int move_to(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state, const struct ctl_cm_param *accept)
{
	struct ibv_qp_attr attr = {.qp_state = state};
	int mask;
	if (rdma_init_qp_attr(id, &attr, &mask))
		return errno;
	if (accept) {
		attr.max_dest_rd_atomic = accept->responder_resources;
		attr.max_rd_atomic = accept->initiator_depth;
	}
	return ibv_modify_qp(qp, &attr, mask);
}

int hca_ready_qp(struct id *id, const struct ctl_cm_param *accept)
{
	int error = 0;
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS && !error; state++)
		error = move_to(&id->rdma, id->rdma.qp, state, accept);
	return error;
}

int hca_flush_qp(struct id *id) { return id->rdma.qp ? ibv_modify_qp(id->rdma.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) : 0; }

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*channel && *cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

static void destroy_cqs(struct rdma_cm_id *id)
{
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	if (!id->srq || !id->recv_cq_channel)
		destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

// supply_cq gives *wanted a queue with a channel of its own, unless the program has brought one.
static int supply_cq(struct rdma_cm_id *id, struct ibv_cq **wanted, struct ibv_cq **own, struct ibv_comp_channel **channel, uint32_t depth)
{
	if (!*wanted && !*own && (!(*channel = ibv_create_comp_channel(id->verbs)) ||
				  !(*own = ibv_create_cq(id->verbs, depth ? (int)depth : 1, id, *channel, 0))))
		return errno;
	if (!*wanted)
		*wanted = *own;
	return 0;
}

// choose_pd returns NULL with errno set if the identifier cannot have that domain.
static struct ibv_pd *choose_pd(struct id *id, const char *verb, struct ibv_pd *given)
{
	struct ibv_context *verbs = id->rdma.verbs;
	if (!verbs || (given && given->context != verbs))
		return hca_null(hca_refuse(&id->manager->connection, verb, EINVAL, "%s",
					   verbs ? "the protection domain must be made on the identifier's own verbs"
						 : "the identifier is on no device yet; resolve an address first"));
	if (given || id->rdma.pd)
		return given ? given : id->rdma.pd;
	hca_lock(id->manager);
	struct ibv_pd *shared = hca_shared_pd(id->manager, verbs);
	hca_unlock(id->manager);
	return shared;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (id->qp)
		return CM_REFUSE(id_of(id), EINVAL, "the identifier has a queue pair already");
	if (!(attr->pd = choose_pd(id_of(id), "rdma_create_qp", attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL)))
		return -1;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (!attr->srq)
		attr->srq = id->srq;
	struct ibv_qp *qp = NULL;
	int error = supply_cq(id, &attr->send_cq, &id->send_cq, &id->send_cq_channel, attr->cap.max_send_wr);
	if (!error)
		error = supply_cq(id, &attr->recv_cq, &id->recv_cq, &id->recv_cq_channel, attr->cap.max_recv_wr);
	if (!error)
		error = (qp = ibv_create_qp_ex(id->verbs, attr)) ? 0 : errno;
	enum ibv_qp_state last = id->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT;
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last && !error; state++)
		error = move_to(id, qp, state, NULL);
	if (error) {
		if (qp)
			ibv_destroy_qp(qp);
		destroy_cqs(id);
		return hca_minus(error);
	}
	id->pd = qp->pd;
	id->qp = id_of(id)->made_qp = qp;
	return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = init->qp_context, .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq, .cap = init->cap,
		.qp_type = init->qp_type, .sq_sig_all = init->sq_sig_all, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	if (rdma_create_qp_ex(id, &attr))
		return -1;
	init->send_cq = attr.send_cq;
	init->recv_cq = attr.recv_cq;
	init->cap = attr.cap;
	return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	hca_detach_groups(id_of(id));
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = id_of(id)->made_qp = NULL;
	destroy_cqs(id);
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_cq *cq = NULL;
	if (id->srq)
		return CM_REFUSE(id_of(id), EINVAL, "the identifier has a shared receive queue already");
	if (!(pd = choose_pd(id_of(id), __func__, pd)) || !(id->srq = ibv_create_srq(pd, attr)))
		return -1;
	// A queue pair that takes from it has no depth of its own by which to size its completion queue.
	int error = supply_cq(id, &cq, &id->recv_cq, &id->recv_cq_channel, attr->attr.max_wr);
	if (error)
		rdma_destroy_srq(id);
	else
		id->pd = pd;
	return hca_minus(error);
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (attr->comp_mask & ~(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD) || (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC))
		return CM_REFUSE(id_of(id), EOPNOTSUPP, "only basic shared receive queues are supported");
	struct ibv_srq_init_attr init = {attr->srq_context, attr->attr};
	int result = rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL, &init);
	attr->attr = init.attr;
	return result;
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
	if (!id->qp)
		destroy_cqs(id);
}
