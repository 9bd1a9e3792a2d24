// The first thread leaves with pthread_exit, and a worker carries on.
#include "pinning.h"

static struct pair p;
static pthread_t first;

static bool first_is_zombie(void)
{
	char text[512] = "";
	int fd = open("/proc/self/stat", O_RDONLY);
	MUST(read(fd, text, sizeof text - 1) > 0);
	close(fd);
	return strstr(text, ") Z ");
}

static void *work(void *unused)
{
	pthread_join(first, NULL);
	while (!first_is_zombie()) // the join returns just before the thread has let go of its memory
		sched_yield();
	check_write(p, "after the first thread's exit");
	check_write(new_pair(open_pd()), "on a device opened after the first thread's exit");
	struct held h = hold(p, pages(2), 2 * PAGE);
	ZERO(munmap(h.memory, h.size));
	check_set_aside(h, fixed_pages(h.memory, h.size), "munmap after the first thread's exit");
	PASS("the worker moves data after the first thread's exit");
	return unused;
}

int main(void)
{
	pthread_t thread;
	first = pthread_self();
	check_write(p = new_pair(open_pd()), "at first");
	ZERO(pthread_create(&thread, NULL, work, NULL));
	pthread_exit(NULL);
}
