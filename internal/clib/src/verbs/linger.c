// Closing a pipe of events without waking those who sleep on it.
//
// On Linux a thread that sleeps on a descriptor, in read or in poll, sleeps on when another thread closes that. Programs count
// on it as they exit. A pipe would wake them when the daemon closes its end, so a writing end lingers here until they have left.
#include <poll.h>
#include <unistd.h>

#include "objects.h"

struct lingering {
	int writer;
	const struct context *until_closed; // may be NULL
	struct lingering *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct lingering *all;

static void before_fork(void) { pthread_mutex_lock(&mutex); }
static void after_fork(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, after_fork, after_fork); }

int hca_pipe_writer(struct context *c, uint32_t channel)
{
	int writer = -1;
	hca_call(&c->connection, &(struct call){.op = CTL_OP_OPEN_PIPE_WRITER, REQUEST(channel), .fds = &writer, .fd_count = 1});
	return writer;
}

void hca_linger(int writer, const struct context *until_closed)
{
	NO_CANCELLATION;
	struct lingering *l = writer < 0 ? NULL : malloc(sizeof *l);
	if (!l) {
		if (writer >= 0)
			close(writer);
		return;
	}
	pthread_mutex_lock(&mutex);
	*l = (struct lingering){writer, until_closed, all};
	all = l;
	pthread_mutex_unlock(&mutex);
}

// A writing end shows an error once no descriptor and no sleeper holds the reading end.
static bool has_readers(int writer) { return poll(&(struct pollfd){.fd = writer}, 1, 0) <= 0; }

void hca_end_lingering(const struct context *closed)
{
	NO_CANCELLATION;
	pthread_mutex_lock(&mutex);
	for (struct lingering **link = &all, *l; (l = *link);) {
		if ((closed && l->until_closed == closed) || !has_readers(l->writer)) {
			*link = l->next;
			close(l->writer);
			free(l);
		} else {
			link = &l->next;
		}
	}
	pthread_mutex_unlock(&mutex);
}
