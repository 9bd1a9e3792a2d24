// Threads are cancelled inside librdmacm. No later call hangs, and no event is lost.
#include "cm.h"

static struct rdma_event_channel *channel;

static void *get_event(void *taken)
{
	rdma_get_cm_event(channel, taken);
	return NULL;
}

static void *destroy_id(void *id) { return rdma_destroy_id(id) ? id : NULL; }
static void *migrate(void *id) { return rdma_migrate_id(id, rdma_create_event_channel()) ? id : NULL; }

// The cancellation takes effect at the first point that the library leaves open.
static void *cancelled_from_the_start(void *unused)
{
	pthread_cancel(pthread_self());
	if (!channel)
		rdma_create_event_channel();
	else
		resolving(channel);
	return unused;
}

static pthread_t start(void *(*run)(void *), void *argument)
{
	pthread_t thread;
	ZERO(pthread_create(&thread, NULL, run, argument));
	return thread;
}

static void cancel(pthread_t thread)
{
	pthread_cancel(thread);
	MUST(ends(thread, PATIENCE));
}

// Linux's librdmacm can lose an event that is being read, and keeps a lock of the device list. This one must do neither.
static void while_starting_and_reading(void)
{
	MUST(ends(start(cancelled_from_the_start, NULL), PATIENCE));
	channel = MUST(rdma_create_event_channel());
	MUST(ends(start(cancelled_from_the_start, NULL), PATIENCE));
	for (struct rdma_cm_event *event; (event = next_event(channel, 0));)
		rdma_ack_cm_event(event);
	for (int i = 0; i < 100; i++) {
		struct rdma_cm_event *taken = NULL;
		pthread_t thread = start(get_event, &taken);
		struct rdma_cm_id *id = resolving(channel);
		cancel(thread);
		ZERO(rdma_ack_cm_event(taken ? taken : MUST(next_event(channel, PATIENCE))));
		destroy(id);
	}
}

static void while_waiting_for_an_acknowledgement(void *(*call)(void *))
{
	struct rdma_cm_id *id = resolving(channel);
	MUST(next_event(channel, PATIENCE));
	pthread_t thread = start(call, id);
	MUST(!ends(thread, GLANCE));
	cancel(thread);
	resolving(channel);
	destroy(await(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
}

// The kernel's half of the identifier has gone by the time that rdma_destroy_id waits.
static void destroy_twice(void)
{
	struct rdma_cm_id *id = resolving(channel);
	MUST(next_event(channel, PATIENCE));
	start(destroy_id, id);
	int on = 1;
	while (!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on))
		sched_yield();
	REFUSED(rdma_destroy_id(id), ENOENT);
}

int main(void)
{
	if (emulated())
		while_starting_and_reading();
	channel = MUST(rdma_create_event_channel());
	while_waiting_for_an_acknowledgement(destroy_id);
	while_waiting_for_an_acknowledgement(migrate);
	destroy_twice();
	PASS("the library goes on");
}
