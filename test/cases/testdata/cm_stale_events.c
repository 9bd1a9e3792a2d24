// Events leave a channel with their identifier or their group, and the channel's readiness with them.
#include "cm.h"

static void destroyed(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = resolving(channel);
	MUST(readable(channel->fd, PATIENCE));
	struct rdma_cm_id *other = resolving(channel);
	destroy(id);
	MUST(await(channel, RDMA_CM_EVENT_ADDR_RESOLVED) == other);
	QUIET(channel);
	ZERO(rdma_resolve_route(other, PATIENCE));
	MUST(readable(channel->fd, PATIENCE));
	destroy(other);
	QUIET(channel);
}

// A listener takes along the requests that its program has not heard of.
static void listener_moves_and_goes(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *listener = new_listener(), *client = new_client(listener);
	struct rdma_event_channel *old = listener->channel;
	ZERO(rdma_connect(client, NULL));
	MUST(readable(old->fd, PATIENCE));
	ZERO(rdma_migrate_id(listener, channel));
	QUIET(old);
	MUST(readable(channel->fd, 0));
	destroy(listener);
	QUIET(channel);
	await(client->channel, RDMA_CM_EVENT_REJECTED);
}

static void group_is_left(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;
	struct sockaddr *first = address("239.1.2.3", 0), *second = address("239.1.2.4", 0);
	ZERO(rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
	ZERO(rdma_bind_addr(id, address(NULL, 0)));
	ZERO(rdma_join_multicast(id, first, first));
	MUST(readable(channel->fd, PATIENCE));
	ZERO(rdma_join_multicast(id, second, second));
	ZERO(rdma_leave_multicast(id, first));
	MUST(take(channel, RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.private_data == second);
	QUIET(channel);
	ZERO(rdma_join_multicast(id, first, first));
	MUST(readable(channel->fd, PATIENCE));
	ZERO(rdma_leave_multicast(id, first));
	QUIET(channel);
}

// Every second identifier goes, the latest first, and the others' events all come.
static void many(struct rdma_event_channel *channel)
{
	enum { IDS = 6000 };
	static struct rdma_cm_id *ids[IDS];
	for (int i = 0; i < IDS; i++) {
		ids[i] = resolving(channel);
		ids[i]->context = &ids[i];
	}
	for (int i = IDS - 1; i >= 0; i -= 2)
		destroy(ids[i]);
	for (int i = 0; i < IDS; i += 2) {
		struct rdma_cm_id *id = await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		MUST(((struct rdma_cm_id **)id->context - ids) % 2 == 0);
		destroy(id);
	}
	QUIET(channel);
}

int main(void)
{
	struct rdma_cm_event *event;
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	destroyed(channel);
	listener_moves_and_goes(channel);
	group_is_left(channel);
	many(channel);
	ZERO(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	REFUSED(rdma_get_cm_event(channel, &event), EAGAIN);
	PASS("the channel is readable exactly while it has an event");
}
