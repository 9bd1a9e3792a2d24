// A destroyed object's unread events leave their descriptor, wherever they are in line, and the others stay.
#include "events.h"

static void completion_events(struct ibv_pd *pd)
{
	enum { QUEUES = 4 };
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(pd->context));
	for (unsigned destroyed = 0; destroyed < 1 << QUEUES; destroyed++) {
		struct ibv_qp *qps[QUEUES];
		for (int i = 0; i < QUEUES; i++)
			fire(qps[i] = new_source(pd, channel));
		for (int i = 0; i < QUEUES; i++)
			if (destroyed >> i & 1)
				destroy_source(qps[i]);
		for (int i = 0; i < QUEUES; i++)
			if (!(destroyed >> i & 1))
				EXPECT(next_fired(channel) == qps[i]->send_cq, "with the set %#x destroyed, event %d is of the wrong queue", destroyed, i);
		EXPECT(!readable(channel->fd, 0), "with the set %#x destroyed, the channel is readable with no event", destroyed);
	}

	struct sleeper *waiter = start_sleeper(get_cq_event, channel);
	doing = "ibv_destroy_cq while another thread waits on its channel";
	destroy_source(new_source(pd, channel));
	fire(new_source(pd, channel));
	void *error;
	ZERO(pthread_join(waiter->thread, &error) || error);
}

// Returns a shared receive queue that has raised its limit event.
static struct ibv_srq *past_its_limit(struct pair p)
{
	struct ibv_srq *srq = MUST(ibv_create_srq(p.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
	struct ibv_qp *a = new_qp(p.pd, NULL, NULL), *b = new_qp(p.pd, NULL, srq);
	struct ibv_recv_wr *bad, wr = {0};
	join(a, b);
	ZERO(ibv_post_srq_recv(srq, &wr, &bad) || ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
	ZERO(run(a, IBV_WR_SEND, p.mr, 0, NULL) || ibv_destroy_qp(b));
	return srq;
}

static void asynchronous_events(struct pair p)
{
	struct ibv_context *context = p.pd->context;
	struct ibv_srq *first = past_its_limit(p), *kept = past_its_limit(p), *last = past_its_limit(p);
	struct ibv_async_event event;
	ZERO(ibv_destroy_srq(first) || ibv_destroy_srq(last));
	MUST(readable(context->async_fd, 0));
	ZERO(ibv_get_async_event(context, &event));
	MUST(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == kept);
	ibv_ack_async_event(&event);
	EXPECT(!readable(context->async_fd, 0), "async_fd is readable after its last event");
	ZERO(ibv_destroy_srq(past_its_limit(p)));
	EXPECT(!readable(context->async_fd, 0), "async_fd is readable after its event's object has gone");
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	completion_events(p.pd);
	asynchronous_events(p);
	PASS("a descriptor is readable just while it has an event");
}
