// What each end sees when the other is slow, disconnects or leaves before the connection is up.
#include "cm.h"

static struct rdma_cm_id *listener, *client, *server;

static void accept_unread(void)
{
	ZERO(rdma_accept(server, NULL));
	MUST(readable(client->channel->fd, PATIENCE));
}

static void client_is_slow(void)
{
	accept_unread();
	QUIET(server->channel);
	MUST(state_of(client->qp) == IBV_QPS_INIT);
	await(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	MUST(state_of(client->qp) == IBV_QPS_RTS);
	await(server->channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void client_disconnects(void)
{
	ZERO(rdma_disconnect(client));
	accept_unread();
	MUST(take(client->channel, RDMA_CM_EVENT_CONNECT_ERROR).status < 0);
	QUIET(server->channel);
	destroy(client);
	MUST(take(server->channel, RDMA_CM_EVENT_REJECTED).status == 28);
	MUST(state_of(server->qp) == IBV_QPS_ERR);
	ZERO(rdma_disconnect(server));
}

static void client_drops_its_qp(void)
{
	rdma_destroy_qp(client);
	accept_unread();
	await(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	QUIET(server->channel);
	ZERO(rdma_establish(client));
	await(server->channel, RDMA_CM_EVENT_ESTABLISHED);
}

// A request has no events until it has been accepted.
static void client_leaves(void)
{
	destroy(client);
	// This request comes behind the withdrawal.
	struct rdma_cm_id *withdrawn = server;
	server = ask(listener, &client);
	QUIET(listener->channel);
	REFUSED(rdma_accept(withdrawn, NULL), EINVAL);
	REFUSED(rdma_reject(withdrawn, NULL, 0), EINVAL);
}

static void server_disconnects_first(void)
{
	ZERO(rdma_disconnect(server));
	MUST(state_of(server->qp) == IBV_QPS_ERR);
	REFUSED(rdma_accept(server, NULL), EINVAL);
	QUIET(client->channel);
}

// That sends nothing, so it takes a second call to end the connection.
static void server_disconnects_after_accepting(void)
{
	accept_unread();
	ZERO(rdma_disconnect(server));
	await(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	await(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	QUIET(client->channel);
	ZERO(rdma_disconnect(server));
	await(client->channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void server_leaves(void)
{
	accept_unread();
	destroy(server);
	struct rdma_cm_id *early = client;
	// This rejection comes behind the first.
	destroy(ask(listener, &client));
	await(client->channel, RDMA_CM_EVENT_REJECTED);
	await(early->channel, RDMA_CM_EVENT_CONNECT_ERROR);
	MUST(state_of(early->qp) == IBV_QPS_ERR);
}

int main(void)
{
	void (*const steps[])(void) = {
		client_is_slow, client_disconnects, client_drops_its_qp, client_leaves, server_disconnects_first, server_disconnects_after_accepting, server_leaves,
	};
	for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
		server = ask(listener = new_listener(), &client);
		steps[i]();
	}
	REFUSED(rdma_disconnect(new_id()), EINVAL);
	REFUSED(rdma_disconnect(client = new_client(listener)), EINVAL);
	MUST(state_of(client->qp) == IBV_QPS_ERR);
	PASS("each step ends as on Linux");
}
