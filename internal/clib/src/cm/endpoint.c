// Synchronous endpoints.
#include <rdma/rdma_verbs.h>

#include "objects.h"

enum { RESOLVE_MS = 2000 };

static int set_up(struct rdma_cm_id *rdma, struct rdma_addrinfo *res, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct id *id = id_of(rdma);
	if (attr)
		attr->qp_type = res->ai_qp_type ? (enum ibv_qp_type)res->ai_qp_type : rdma->qp_type;
	if (!(res->ai_flags & RAI_PASSIVE))
		return rdma_resolve_addr(rdma, res->ai_src_addr, res->ai_dst_addr, RESOLVE_MS) || rdma_resolve_route(rdma, RESOLVE_MS) ||
		       (attr && rdma_create_qp(rdma, pd, attr));
	rdma->pd = pd;
	if ((id->makes_qps = attr != NULL))
		id->qp_attr = *attr;
	return rdma_bind_addr(rdma, res->ai_src_addr);
}

int rdma_create_ep(struct rdma_cm_id **made, struct rdma_addrinfo *res, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct rdma_cm_id *id;
	if (rdma_create_id(NULL, &id, NULL, res->ai_port_space))
		return -1;
	if (set_up(id, res, pd, qp_init_attr)) {
		int error = errno;
		rdma_destroy_ep(id);
		return hca_minus(error);
	}
	*made = id;
	return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	if (id->srq)
		rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **made)
{
	struct id *listener = id_of(listen);
	struct rdma_cm_event *event;
	if (!listener->synchronous)
		return CM_REFUSE(listener, EINVAL, "the listener has an event channel; use rdma_get_cm_event");
	if (rdma_get_cm_event(listen->channel, &event))
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		bool removed = event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
		rdma_ack_cm_event(event);
		return removed ? hca_minus(ENODEV) : CM_REFUSE(listener, EINVAL, "the identifier is no listener");
	}
	struct rdma_cm_id *id = event->id;
	struct ibv_qp_init_attr attr = listener->qp_attr;
	id->event = event;
	if (listener->makes_qps && rdma_create_qp(id, listen->pd, &attr)) {
		int error = errno;
		rdma_destroy_id(id);
		return hca_minus(error);
	}
	*made = id;
	return 0;
}
