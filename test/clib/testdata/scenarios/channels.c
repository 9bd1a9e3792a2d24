// rdma_cm with event channels.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "scenarios.h"

struct call {
	struct rdma_event_channel *near, *far; // the client's, and the listener's
	struct rdma_cm_id *listener, *client, *server;
};

static struct rdma_cm_event *take(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	TRUE(readable(channel->fd, PATIENCE_MS));
	OK(rdma_get_cm_event(channel, &event));
	EQUAL(event->event, type);
	return event;
}

static void expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = take(id->channel, type);
	EQUAL(event->id, id);
	OK(rdma_ack_cm_event(event));
}

// prepare goes as far as the client's route.
static struct call prepare(void)
{
	struct call c = {.near = rdma_create_event_channel(), .far = rdma_create_event_channel()};
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
	TRUE(c.near && c.far);
	OK(rdma_create_id(c.far, &c.listener, "context", RDMA_PS_TCP) || rdma_create_id(c.near, &c.client, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(c.listener, (struct sockaddr *)&to) || rdma_listen(c.listener, 1));
	to.sin_port = rdma_get_src_port(c.listener);
	OK(rdma_resolve_addr(c.client, NULL, (struct sockaddr *)&to, PATIENCE_MS));
	expect(c.client, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(c.client, PATIENCE_MS));
	expect(c.client, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return c;
}

static void dial(struct call *c, uint32_t qpn)
{
	OK(rdma_connect(c->client, &(struct rdma_conn_param){.private_data = "hello", .private_data_len = 6, .retry_count = 7, .rnr_retry_count = 7, .qp_num = qpn}));
}

static void take_request(struct call *c)
{
	struct rdma_cm_event *event = take(c->listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	c->server = event->id;
	TRUE(event->listen_id == c->listener && c->server->context == c->listener->context && c->server->channel == c->listener->channel);
	OK(strcmp(event->param.conn.private_data, "hello"));
	EQUAL(rdma_get_dst_port(c->server), rdma_get_src_port(c->client));
	OK(rdma_ack_cm_event(event));
}

static void finish(struct call *c)
{
	OK(rdma_destroy_id(c->listener) || rdma_destroy_id(c->client) || rdma_destroy_id(c->server));
	// Their events have gone with them, and a program that polls must not be led into a call that blocks.
	TRUE(!readable(c->near->fd, 0) && !readable(c->far->fd, 0));
	rdma_destroy_event_channel(c->near);
	rdma_destroy_event_channel(c->far);
}

static struct end equip(struct rdma_cm_id *id)
{
	struct end e = furnish(id->verbs);
	OK(rdma_create_qp(id, e.pd, &(struct ibv_qp_init_attr){.send_cq = e.cq, .recv_cq = e.cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = true}));
	e.qp = id->qp;
	return e;
}

static void unequip(struct rdma_cm_id *id, struct end *e)
{
	rdma_destroy_qp(id);
	e->qp = NULL;
	unfurnish(e);
}

static void converse(struct call *c, struct end *client)
{
	struct end server = equip(c->server);
	OK(rdma_accept(c->server, NULL));
	expect(c->client, RDMA_CM_EVENT_ESTABLISHED);
	expect(c->server, RDMA_CM_EVENT_ESTABLISHED);
	exchange(client, &server);
	post_receive(client, 0, part(client, 0, 8));
	OK(rdma_disconnect(c->client));
	expect(c->server, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(c->server));
	expect(c->client, RDMA_CM_EVENT_DISCONNECTED);
	EQUAL(await(client->cq).status, IBV_WC_WR_FLUSH_ERR);
	unequip(c->client, client);
	unequip(c->server, &server);
}

void channels(void)
{
	struct call c = prepare();
	// Programs register memory in an identifier's default domain before it has a queue pair.
	TRUE(c.client->pd && c.client->pd->context == c.client->verbs);
	struct end client = equip(c.client);
	dial(&c, 0);
	take_request(&c);
	converse(&c, &client);
	finish(&c);
}

void rejection(void)
{
	enum { BY_THE_CONSUMER = 28 };
	struct call c = prepare();
	struct end client = equip(c.client);
	dial(&c, 0);
	take_request(&c);
	OK(rdma_reject(c.server, "busy", 5));
	struct rdma_cm_event *event = take(c.near, RDMA_CM_EVENT_REJECTED);
	EQUAL(event->status, BY_THE_CONSUMER);
	OK(strcmp(event->param.conn.private_data, "busy"));
	OK(rdma_ack_cm_event(event));
	unequip(c.client, &client);
	finish(&c);
}

void migration(void)
{
	struct call c = prepare();
	struct rdma_event_channel *third = rdma_create_event_channel();
	struct end client = equip(c.client);
	dial(&c, 0);
	TRUE(readable(c.far->fd, PATIENCE_MS));
	OK(rdma_migrate_id(c.listener, third)); // with the request that waits
	TRUE(!readable(c.far->fd, 0));
	take_request(&c);
	OK(rdma_migrate_id(c.server, c.far));
	converse(&c, &client);
	finish(&c);
	rdma_destroy_event_channel(third);
}

static void move_to_rts(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = {.qp_state = state};
		int mask;
		OK(rdma_init_qp_attr(id, &attr, &mask) || ibv_modify_qp(qp, &attr, mask));
	}
}

void own_qp(void)
{
	struct call c = prepare();
	struct end client = furnish(c.client->verbs);
	add_qp(&client, IBV_QPT_RC);
	FAILS(rdma_init_qp_attr(c.client, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, &(int){0}), -1, EINVAL);
	dial(&c, client.qp->qp_num);
	take_request(&c);
	struct end server = furnish(c.server->verbs);
	add_qp(&server, IBV_QPT_RC);
	move_to_rts(c.server, server.qp);
	OK(rdma_accept(c.server, &(struct rdma_conn_param){.rnr_retry_count = 7, .qp_num = server.qp->qp_num}));
	expect(c.client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	move_to_rts(c.client, client.qp);
	OK(rdma_establish(c.client));
	expect(c.server, RDMA_CM_EVENT_ESTABLISHED);
	exchange(&client, &server);
	exchange(&server, &client);
	OK(rdma_disconnect(c.server));
	TRUE(readable(c.near->fd, PATIENCE_MS)); // an event that is never taken
	unfurnish(&client);
	unfurnish(&server);
	finish(&c);
}
