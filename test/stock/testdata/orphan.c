// A client of a daemon that has a network with no way out, and that is killed once this says "ready".
#include "../../cases/testdata/cm.h"

static void no_route(void)
{
	struct rdma_cm_id *id = new_id();
	REFUSED(rdma_resolve_addr(id, NULL, address("203.0.113.9", 7471), PATIENCE), ENETUNREACH);
	QUIET(id->channel);
	ZERO(rdma_resolve_addr(id, address(NULL, 0), address("203.0.113.9", 7471), PATIENCE));
	await(id->channel, RDMA_CM_EVENT_ADDR_ERROR);
}

int main(void)
{
	no_route();
	struct rdma_cm_id *listener = new_listener(), *client, *server = ask(listener, &client), *waiting = new_listener(), *unbound, *made;
	ZERO(rdma_accept(server, NULL));
	await(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	await(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	ZERO(rdma_create_id(client->channel, &unbound, NULL, RDMA_PS_TCP));
	ZERO(rdma_migrate_id(waiting, NULL));
	dprintf(1, "ready\n");
	REFUSED(rdma_get_request(waiting, &made), ENODEV);

	// Event loops look for POLLIN. Each identifier that was on the device gets one event, and then the channel fails.
	struct pollfd watched = {.fd = client->channel->fd, .events = POLLIN};
	MUST(poll(&watched, 1, PATIENCE) == 1 && watched.revents & POLLIN);
	MUST(await(client->channel, RDMA_CM_EVENT_DEVICE_REMOVAL) == client);
	struct rdma_cm_event *event;
	REFUSED(rdma_get_cm_event(client->channel, &event), ENODEV);
	struct rdma_cm_id *first = await(listener->channel, RDMA_CM_EVENT_DEVICE_REMOVAL), *second = await(listener->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
	MUST((first == listener && second == server) || (first == server && second == listener));
	struct rdma_cm_id *all[] = {client, server, listener, waiting, unbound};
	for (size_t i = 0; i < sizeof all / sizeof *all; i++)
		destroy(all[i]);
	PASS("each identifier hears that its device has gone");
}
