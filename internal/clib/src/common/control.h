// The control protocol, which both libraries speak, each on connections of its own.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "layout.h"

// Nothing that is declared from here to the end of a private header leaves its library.
#pragma GCC visibility push(hidden)

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

// The words that other processes change.
#define load_acquire(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define store_release(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define full_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)

// NO_CANCELLATION holds off pthread_cancel until the end of its block. On Linux only the calls that wait for an event or an
// acknowledgement are cancellation points, so it goes before any read, write, poll, close or print of the other calls.
#define NO_CANCELLATION __attribute__((cleanup(hca_restore_cancellation), unused)) int cancel_state_ = hca_disable_cancellation()

static inline int hca_disable_cancellation(void)
{
	int state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	return state;
}

static inline void hca_restore_cancellation(const int *state) { pthread_setcancelstate(*state, NULL); }

enum { MAX_PASSED = 4, MAX_WORDS = 1024 };

struct connection {
	pthread_mutex_t mutex; // held for a whole call
	int fd;		       // -1 in a forked child, and once it is hung up
	bool lost;	       // the daemon has gone, or belongs to the parent
	uint32_t last_id;
	struct connection *next;
};

// A call and its reply. What is left zero is not used.
struct call {
	const char *verb; // for the explanation of a failure; NULL if that is routine
	uint32_t op;
	const void *request;
	size_t request_size;
	void *reply;
	size_t reply_size;
	const int *pass; // a descriptor to send
	int *fds;	 // to receive, exactly fd_count
	int fd_count;
	char *words; // MAX_WORDS for the text that follows the reply
};

#define REQUEST(value) .request = &(value), .request_size = sizeof(value)
#define REPLY(value) .reply = &(value), .reply_size = sizeof(value)
#define CALL(connection, ...) hca_call(connection, &(struct call){.verb = __func__, __VA_ARGS__})

// These return 0 or an errno. hca_dial says on standard error why there is no daemon, once.
int hca_dial(struct connection *c);
int hca_call(struct connection *c, const struct call *call);
// hca_destroy counts an object as destroyed if its daemon has gone.
int hca_destroy(struct connection *c, const char *verb, uint32_t op, uint32_t handle);
void hca_hang_up(struct connection *c);

static inline bool hca_lost(const struct connection *c) { return __atomic_load_n(&c->lost, __ATOMIC_RELAXED); }
// hca_look finds out, with a system call, whether the daemon has gone.
bool hca_look(struct connection *c);

// hca_refuse explains why a call fails, and returns error, which it also puts in errno. c may be NULL.
__attribute__((format(printf, 4, 5))) int hca_refuse(struct connection *c, const char *verb, int error, const char *format, ...);
#define REFUSE(connection, error, ...) hca_refuse(connection, __func__, error, __VA_ARGS__)
// hca_strerror is strerror, but names the limit behind EMFILE.
const char *hca_strerror(int error);
// hca_explain says why something failed, if the user has asked for that.
void hca_explain(const char *verb, const char *words);

// hca_await_acknowledgements waits, with the mutex held, until no events are left. It does not wait in a forked child.
// It is a cancellation point, and a thread that is cancelled there lets go of the mutex.
void hca_await_acknowledgements(const struct connection *c, const char *verb, const unsigned *events, pthread_cond_t *acknowledged,
				pthread_mutex_t *mutex);

// hca_read_word waits for a word on a pipe as read does, and returns 0 or an errno: ENODEV at its end.
int hca_read_word(int fd, uint64_t *word);
// hca_make_blocking gives a pipe the mode that programs expect of a new descriptor.
void hca_make_blocking(int fd);

// For calls that return a pointer.
static inline void *hca_null(int error)
{
	errno = error;
	return NULL;
}

// For calls that return -1.
static inline int hca_minus(int error)
{
	if (error)
		errno = error;
	return error ? -1 : 0;
}

#pragma GCC visibility pop
