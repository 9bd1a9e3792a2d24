// The client goes after the accept, without reading the answer. librdmacm confirms only inside rdma_get_cm_event, so the server
// gets REJECTED, and never ESTABLISHED.
#include "common.h"

static struct rdma_cm_id *request(struct rdma_cm_id *listener, struct rdma_cm_id **client)
{
	ZERO(rdma_connect(*client = new_client(listener), NULL));
	struct rdma_cm_id *server = await(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	return server;
}

static void leave(struct rdma_cm_id *client)
{
	struct rdma_event_channel *channel = client->channel;
	rdma_destroy_qp(client);
	ZERO(rdma_destroy_id(client));
	rdma_destroy_event_channel(channel);
}

int main(void)
{
	struct rdma_cm_id *client, *server = request(new_listener(), &client);
	ZERO(rdma_accept(server, NULL));
	MUST(readable(client->channel->fd, PATIENCE));
	leave(client);
	struct rdma_cm_event *event = next_event(server->channel, PATIENCE);
	EXPECT(event && event->event == RDMA_CM_EVENT_REJECTED, "the server gets %s, not REJECTED", event ? rdma_event_str(event->event) : "nothing");
	PASS("the server gets REJECTED with reason %d", event->status);
}
