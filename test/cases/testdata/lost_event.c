// Two queues share a channel. However many events are unread, each arrives, and in order.
#include "events.h"

enum { EVENTS = 9000, EVERY = 1500 }; // more than a pipe holds

int main(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(pd->context));
	struct ibv_qp *busy = new_source(pd, channel), *quiet = new_source(pd, channel);
	for (int i = 1; i <= EVENTS; i++) {
		struct ibv_qp *qp = i % EVERY ? busy : quiet;
		fire(qp);
		own_address(pd->context); // time for the event, which the next arming would otherwise be merged with
	}
	for (int i = 1; i <= EVENTS; i++)
		EXPECT(next_fired(channel) == (i % EVERY ? busy : quiet)->send_cq, "event %d is of the wrong queue", i);
	EXPECT(!readable(channel->fd, 0), "the channel is readable after its last event");
	PASS("all events arrive");
}
