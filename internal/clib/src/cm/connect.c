// Connecting and disconnecting.
//
// The daemon moves a queue pair from rdma_create_qp through its states, which saves six calls. The library moves
// any other that is in id->qp, as librdmacm does. With none there, the program moves its own.
#include "objects.h"

enum { MOST_RETRIES = 7 };

// depth replaces the code for "as many as can be".
static uint8_t depth(const struct rdma_conn_param *param, uint8_t given, uint8_t asked, int most)
{
	return param && given != RDMA_MAX_RESP_RES ? given : asked < most ? asked : most;
}

// as_linux replaces the errno for a request that its sender has withdrawn.
static int as_linux(int error) { return error == ECONNABORTED ? EINVAL : error; }

static int offer(struct id *id, const char *verb, uint32_t op, const struct rdma_conn_param *param)
{
	struct rdma_conn_param p = param ? *param : (struct rdma_conn_param){.retry_count = MOST_RETRIES, .rnr_retry_count = MOST_RETRIES};
	struct ibv_qp *qp = id->rdma.qp;
	struct ibv_device_attr device;
	bool accepts = op == CTL_OP_CM_ACCEPT;
	if (!id->rdma.verbs || (!accepts && !id->routed))
		return hca_refuse(&id->manager->connection, verb, EINVAL, "%s", accepts ? "the identifier is no request" : "the route has not been resolved");
	if (!qp && !param && id->rdma.qp_type != IBV_QPT_UD)
		return hca_refuse(&id->manager->connection, verb, EINVAL, "with no queue pair in id->qp, conn_param must give its qp_num");
	ibv_query_device(id->rdma.verbs, &device);
	struct ctl_cm_offer request = {
		.id = id->handle, .manual = !qp || qp != id->made_qp || qp->state != IBV_QPS_INIT, .tos = id->tos, .ack_timeout = id->ack_timeout,
		.param = {
			.retry_count = p.retry_count, .rnr_retry_count = p.rnr_retry_count, .flow_control = p.flow_control & 1,
			.qpn = qp ? qp->qp_num : p.qp_num, .srq = qp ? qp->srq != NULL : p.srq != 0,
			// A reply's options are those of the vendor that the request has named.
			.ece_vendor = (accepts ? id->remote_ece : id->local_ece).vendor_id, .ece_options = id->local_ece.options,
		},
	};
	if (id->rdma.qp_type != IBV_QPT_UD) {
		request.param.responder_resources = depth(param, p.responder_resources, accepts ? id->responder_resources : UINT8_MAX, device.max_qp_rd_atom);
		request.param.initiator_depth = depth(param, p.initiator_depth, accepts ? id->initiator_depth : UINT8_MAX, device.max_qp_init_rd_atom);
	}
	if (p.private_data && (request.param.private_size = p.private_data_len) <= CTL_MAX_PRIVATE)
		memcpy(request.param.private, p.private_data, p.private_data_len);
	int error = accepts && qp && request.manual && id->rdma.qp_type != IBV_QPT_UD ? hca_ready_qp(id, &request.param) : 0;
	if (error)
		return error;
	// Once the daemon has answered, another thread may get an event, and destroy the queue pair or the identifier.
	struct manager *m = id->manager;
	hca_lock(m);
	error = hca_call(&m->connection, &(struct call){verb, op, REQUEST(request)});
	if (!error && accepts) {
		id->unaccepted = false;
		if (qp)
			qp->state = IBV_QPS_RTS;
	}
	hca_unlock(m);
	return as_linux(error);
}

int hca_confirm(struct id *id)
{
	int error = hca_ready_qp(id, NULL);
	if (!error)
		error = hca_call(&id->manager->connection, &(struct call){"rdma_get_cm_event", CTL_OP_CM_ESTABLISH, REQUEST(id->handle)});
	if (error)
		hca_flush_qp(id);
	return error;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	bool waits = id_of(id)->synchronous;
	int error = offer(id_of(id), __func__, CTL_OP_CM_CONNECT, conn_param);
	return error || !waits ? hca_minus(error) : hca_complete(id_of(id));
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	bool waits = id_of(id)->synchronous && id->qp_type != IBV_QPT_UD; // no event follows the answer to a lookup
	int error = offer(id_of(id), __func__, CTL_OP_CM_ACCEPT, conn_param);
	return error || !waits ? hca_minus(error) : hca_complete(id_of(id));
}

static int reject(struct id *id, const char *verb, const void *private_data, uint8_t private_data_len, bool for_ece)
{
	struct ctl_cm_offer request = {.id = id->handle, .refuse_ece = for_ece};
	if (private_data && (request.param.private_size = private_data_len) <= CTL_MAX_PRIVATE)
		memcpy(request.param.private, private_data, private_data_len);
	return hca_minus(as_linux(hca_call(&id->manager->connection, &(struct call){verb, CTL_OP_CM_REJECT, REQUEST(request)})));
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return reject(id_of(id), __func__, private_data, private_data_len, false);
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return reject(id_of(id), __func__, private_data, private_data_len, true);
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
	bool waits = id->synchronous;
	// Programs call this as they clean up, connected or not, and ignore the result. The queue pair is flushed either way.
	// The lock keeps DISCONNECTED, whose handler may destroy the queue pair, from other threads until then.
	struct manager *m = id->manager;
	if (!rdma->verbs)
		return hca_minus(EINVAL);
	hca_lock(m);
	int error = hca_call(&m->connection, &(struct call){.op = CTL_OP_CM_DISCONNECT, REQUEST(id->handle)});
	int flush_error = hca_lost(&m->connection) ? 0 : hca_flush_qp(id);
	hca_unlock(m);
	error = error ? error : flush_error;
	return error || !waits ? hca_minus(error) : hca_complete(id);
}
