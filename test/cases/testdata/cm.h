// Shared by the cases of rdma_cm.
#pragma once

#include "common.h"

// A call of librdmacm that must fail with an errno.
#define REFUSED(call, wanted) ({ int r_ = (call); EXPECT(r_ == -1 && errno == (wanted), "line %d: %s gave %d: %m", __LINE__, #call, r_); })

// GLANCE, in milliseconds, is how long to look for what must not happen.
enum { GLANCE = 50 };
#define QUIET(channel) EXPECT(!readable((channel)->fd, GLANCE), "line %d: %s is readable", __LINE__, #channel)

// Takes an event of a type, and returns a copy without its private data.
static inline struct rdma_cm_event take(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event(channel, PATIENCE);
	EXPECT(event && event->event == type, "waited for %s, and got %s", rdma_event_str(type), event ? rdma_event_str(event->event) : "nothing");
	struct rdma_cm_event copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

static inline enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	ZERO(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

// Connects a new client, and returns its request, with a queue pair.
static inline struct rdma_cm_id *ask(struct rdma_cm_id *listener, struct rdma_cm_id **client)
{
	ZERO(rdma_connect(*client = new_client(listener), NULL));
	struct rdma_cm_id *server = await(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	return server;
}

static inline void destroy(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	ZERO(rdma_destroy_id(id));
}

// Returns an identifier whose ADDR_RESOLVED is on its way to a channel.
static inline struct rdma_cm_id *resolving(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;
	struct sockaddr *to = address(NULL, 7471);
	ZERO(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	ZERO(rdma_resolve_addr(id, NULL, to, PATIENCE));
	free(to);
	return id;
}
