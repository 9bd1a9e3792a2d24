// Connecting and disconnecting. The daemon moves an identifier's own queue pair; with any other, the program does.
#include "objects.h"

enum { MOST_RETRIES = 7 };

// depth replaces the code for "as many as can be".
static uint8_t depth(const struct rdma_conn_param *param, uint8_t given, uint8_t asked, int most)
{
	return param && given != RDMA_MAX_RESP_RES ? given : asked < most ? asked : most;
}

static int offer(struct id *id, const char *verb, uint32_t op, const struct rdma_conn_param *param)
{
	struct rdma_conn_param p = param ? *param : (struct rdma_conn_param){.retry_count = MOST_RETRIES, .rnr_retry_count = MOST_RETRIES};
	struct ibv_qp *qp = id->rdma.qp;
	struct ibv_device_attr device;
	bool accepts = op == CTL_OP_CM_ACCEPT;
	if (!id->rdma.verbs || (!accepts && !id->routed))
		return hca_refuse(&id->manager->connection, verb, EINVAL, "%s", accepts ? "the identifier is no request" : "the route has not been resolved");
	ibv_query_device(id->rdma.verbs, &device);
	struct ctl_cm_offer request = {
		.id = id->handle, .manual = !qp, .srq = p.srq != 0, .tos = id->tos, .ack_timeout = id->ack_timeout,
		.param = {.retry_count = p.retry_count, .rnr_retry_count = p.rnr_retry_count, .qpn = qp ? qp->qp_num : p.qp_num},
	};
	if (id->rdma.qp_type != IBV_QPT_UD) {
		request.param.responder_resources = depth(param, p.responder_resources, accepts ? id->responder_resources : UINT8_MAX, device.max_qp_rd_atom);
		request.param.initiator_depth = depth(param, p.initiator_depth, accepts ? id->initiator_depth : UINT8_MAX, device.max_qp_init_rd_atom);
	}
	if (p.private_data && (request.param.private_size = p.private_data_len) <= CTL_MAX_PRIVATE)
		memcpy(request.param.private, p.private_data, p.private_data_len);
	return hca_call(&id->manager->connection, &(struct call){verb, op, REQUEST(request)});
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	int error = offer(id_of(id), __func__, CTL_OP_CM_CONNECT, conn_param);
	return error ? hca_minus(error) : hca_complete(id_of(id));
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	int error = offer(id_of(id), __func__, CTL_OP_CM_ACCEPT, conn_param);
	if (error || id->qp_type == IBV_QPT_UD) // no event follows
		return hca_minus(error);
	if (id->qp)
		id->qp->state = IBV_QPS_RTS;
	return hca_complete(id_of(id));
}

int rdma_reject(struct rdma_cm_id *rdma, const void *private_data, uint8_t private_data_len)
{
	struct ctl_cm_offer request = {.id = id_of(rdma)->handle};
	if (private_data && (request.param.private_size = private_data_len) <= CTL_MAX_PRIVATE)
		memcpy(request.param.private, private_data, private_data_len);
	return hca_minus(CM_CALL(id_of(rdma), .op = CTL_OP_CM_REJECT, REQUEST(request)));
}

int rdma_establish(struct rdma_cm_id *rdma)
{
	struct id *id = id_of(rdma);
	if (rdma->qp)
		return CM_REFUSE(id, EINVAL, "it is only for an identifier that has no queue pair of its own");
	return hca_minus(CM_CALL(id, .op = CTL_OP_CM_ESTABLISH, REQUEST(id->handle)));
}

int rdma_notify(struct rdma_cm_id *rdma, enum ibv_event_type event)
{
	struct id *id = id_of(rdma);
	if (event != IBV_EVENT_COMM_EST)
		return CM_REFUSE(id, EINVAL, "the event must be IBV_EVENT_COMM_EST");
	return hca_minus(hca_call(&id->manager->connection, &(struct call){.op = CTL_OP_CM_ESTABLISH, REQUEST(id->handle)}));
}

int rdma_disconnect(struct rdma_cm_id *rdma)
{
	struct id *id = id_of(rdma);
	// Programs call this as they clean up, connected or not, and ignore the result.
	int error = hca_call(&id->manager->connection, &(struct call){.op = CTL_OP_CM_DISCONNECT, REQUEST(id->handle)});
	if (!error && rdma->qp)
		rdma->qp->state = IBV_QPS_ERR;
	return error ? hca_minus(error) : hca_complete(id);
}
