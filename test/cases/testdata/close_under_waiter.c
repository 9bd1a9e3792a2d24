// Threads that wait for events sleep on when their channel is destroyed or their device closed, and hear of no failure.
// Closing the device ends only the waits on its channels, with EIO.
#include "events.h"

#include <dirent.h>

static void *poll_fd(void *fd) { return (void *)(intptr_t)readable((intptr_t)fd, -1); }

static int open_descriptors(void)
{
	DIR *dir = MUST(opendir("/proc/self/fd"));
	int count = 0;
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static void want_eio(struct sleeper *s)
{
	void *error;
	ZERO(pthread_join(s->thread, &error));
	EXPECT((intptr_t)error == EIO, "after the device is closed, ibv_get_cq_event gives %s", strerror((intptr_t)error));
}

int main(void)
{
	ZERO(ibv_close_device(open_pd()->context));
	int before = open_descriptors();
	listen_in();

	struct ibv_context *context = open_pd()->context;
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(context));
	struct sleeper *on_channel = start_sleeper(get_cq_event, channel), *on_device = start_sleeper(get_async_event, context);
	ZERO(ibv_destroy_comp_channel(channel));
	EXPECT(sleeps(on_channel), "destroying a channel ends ibv_get_cq_event");
	ZERO(ibv_close_device(context));
	want_eio(on_channel);
	EXPECT(sleeps(on_device) && cancel(on_device), "closing the device ends ibv_get_async_event");
	EXPECT(open_descriptors() == before + 1, "%d descriptors have leaked", open_descriptors() - before - 1); // one is listen_in's

	context = open_pd()->context;
	on_channel = start_sleeper(get_cq_event, MUST(ibv_create_comp_channel(context)));
	on_device = start_sleeper(poll_fd, (void *)(intptr_t)context->async_fd);
	ZERO(ibv_close_device(context));
	want_eio(on_channel);
	EXPECT(sleeps(on_device) && cancel(on_device), "closing the device ends a poll of async_fd");
	EXPECT(!strstr(heard(), "is gone"), "the library says: %s", heard());
	PASS("no waiter hears of a failure");
}
