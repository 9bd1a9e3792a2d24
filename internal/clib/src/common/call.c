// One request and its reply.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "control.h"

union passed {
	struct cmsghdr header;
	char room[CMSG_SPACE(MAX_PASSED * sizeof(int))];
};

const char *hca_strerror(int error)
{
	return error == EMFILE ? "this process has too many open files; raise its limit (ulimit -n)" : strerror(error);
}

static int send_request(struct connection *c, uint32_t id, const struct call *call)
{
	struct ctl_header header = {.id = id, .code = call->op};
	struct iovec parts[] = {{&header, sizeof header}, {(void *)call->request, call->request_size}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
	union passed control = {.room = {0}};
	if (call->pass) {
		control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
		memcpy(CMSG_DATA(&control.header), call->pass, sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(sizeof(int));
	}
	while (sendmsg(c->fd, &message, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return errno;
	return 0;
}

static int lose(struct connection *c, char *words, const char *why)
{
	__atomic_store_n(&c->lost, true, __ATOMIC_RELAXED);
	snprintf(words, MAX_WORDS, "%s", why);
	return ENODEV;
}

static int take_descriptors(struct msghdr *message, const struct call *call, bool wanted)
{
	int fds[MAX_PASSED], count = 0;
	struct cmsghdr *control = CMSG_FIRSTHDR(message);
	if (control && control->cmsg_type == SCM_RIGHTS) {
		count = (int)((control->cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(fds, CMSG_DATA(control), count * sizeof(int));
	}
	for (int i = 0; i < count; i++)
		if (wanted && count == call->fd_count)
			call->fds[i] = fds[i];
		else
			close(fds[i]);
	return count;
}

static int receive_reply(struct connection *c, const struct call *call, char words[MAX_WORDS])
{
	struct ctl_header header;
	char body[sizeof(struct ctl_cm_event) + MAX_WORDS];
	struct iovec parts[] = {{&header, sizeof header}, {body, sizeof body}};
	union passed control;
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2, .msg_control = &control, .msg_controllen = sizeof control};
	ssize_t length;
	// A reset only says that the daemon left a request unread; its last words may follow.
	while ((length = recvmsg(c->fd, &message, MSG_CMSG_CLOEXEC)) < 0 && (errno == EINTR || errno == ECONNRESET))
		;
	if (length < 0 && errno == EAGAIN)
		return lose(c, words, "it does not answer; it is stopped, or it is not hcad");
	if (length < (ssize_t)sizeof header)
		return lose(c, words, "the daemon is gone; start it again, and open the device anew");

	size_t size = length - sizeof header, fixed = header.code ? 0 : call->reply_size;
	bool good = !header.code && header.id == c->last_id && size >= fixed;
	int passed = take_descriptors(&message, call, good);
	if (!good && !header.code)
		return lose(c, words, "the daemon's reply makes no sense; build the library from the same release as hcad");
	if (fixed)
		memcpy(call->reply, body, fixed);
	snprintf(words, MAX_WORDS, "%.*s", (int)(size - fixed), body + fixed);
	if (good && passed != call->fd_count) {
		strcpy(words, hca_strerror(EMFILE));
		return EMFILE;
	}
	return (int)header.code;
}

// On Linux a call is one system call, which no handler runs inside. Here a handler that unmapped registered pages would wait
// for the connection that its own thread holds. Faults stay unblocked, since the kernel ends a process that blocks one.
static void block_signals(sigset_t *before)
{
	static const int faults[] = {SIGSEGV, SIGBUS, SIGSYS, SIGTRAP};
	sigset_t blocked;
	sigfillset(&blocked);
	for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, before);
}

// A program that waits for a stopped daemon must still answer Ctrl-C.
static void unblock_signals_if_slow(const struct connection *c, const sigset_t *before)
{
	enum { PATIENCE_MS = 2000 };
	if (poll(&(struct pollfd){.fd = c->fd, .events = POLLIN}, 1, PATIENCE_MS) == 0)
		pthread_sigmask(SIG_SETMASK, before, NULL);
}

int hca_call(struct connection *c, const struct call *call)
{
	char own_words[MAX_WORDS], *words = call->words ? call->words : own_words;
	int error;
	NO_CANCELLATION;
	sigset_t signals;
	block_signals(&signals);
	pthread_mutex_lock(&c->mutex);
	if (!++c->last_id)
		c->last_id++;
	if (c->fd < 0) {
		error = lose(c, words, "the device was opened before a fork, and is the parent's; open it anew");
	} else if ((error = send_request(c, c->last_id, call)) && error != EPIPE && error != ECONNRESET) {
		snprintf(words, MAX_WORDS, "%s", strerror(error));
	} else {
		unblock_signals_if_slow(c, &signals);
		error = receive_reply(c, call, words);
	}
	pthread_mutex_unlock(&c->mutex);
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	if (error && call->verb)
		hca_refuse(c, call->verb, error, "%s", words);
	if (error)
		errno = error;
	return error;
}

int hca_destroy(struct connection *c, const char *verb, uint32_t op, uint32_t handle)
{
	char words[MAX_WORDS];
	int error = hca_call(c, &(struct call){.op = op, REQUEST(handle), .words = words});
	return error && !hca_lost(c) ? hca_refuse(c, verb, error, "%s", words) : 0;
}

bool hca_look(struct connection *c)
{
	NO_CANCELLATION;
	struct pollfd socket = {.fd = c->fd};
	if (!hca_lost(c) && ppoll(&socket, 1, &(struct timespec){0}, NULL) > 0)
		__atomic_store_n(&c->lost, true, __ATOMIC_RELAXED);
	return hca_lost(c);
}

// Libraries find a device's limits by trying, and programs fail in loops, so each verb has only a few lines.
enum { LINES_FOR_A_VERB = 3, VERBS = 128 };

static bool may_print(const char *verb)
{
	static struct {
		const char *verb;
		unsigned lines;
	} counts[VERBS];
	for (int i = 0; i < VERBS; i++) {
		const char *there = NULL;
		if (__atomic_compare_exchange_n(&counts[i].verb, &there, verb, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED) || there == verb)
			return load_acquire(counts[i].lines) < LINES_FOR_A_VERB && __atomic_add_fetch(&counts[i].lines, 1, __ATOMIC_RELAXED);
	}
	return false;
}

// Takes the same words as words.Switch.
static bool is_on(const char *text)
{
	static const char spaces[] = " \t\r\n", *const words[] = {"on", "true", "t", "1"};
	text += strspn(text, spaces);
	for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
		size_t n = strlen(words[i]);
		if (strncasecmp(text, words[i], n) == 0 && !text[n + strspn(text + n, spaces)])
			return true;
	}
	return false;
}

void hca_explain(const char *verb, const char *words)
{
	NO_CANCELLATION;
	const char *wanted = secure_getenv(CTL_EXPLAIN_VARIABLE);
	if (wanted && is_on(wanted) && may_print(verb))
		fprintf(stderr, "softhca: %s: %s\n", verb, words);
}

// The count is below 0 if too many have been acknowledged.
static bool outstanding(const unsigned *events) { return (int)*events > 0; }

static void await_acknowledgements(const struct connection *c, const char *verb, const unsigned *events, pthread_cond_t *acknowledged,
				   pthread_mutex_t *mutex)
{
	// Another thread may be handling the event, so only a long wait is worth a word.
	enum { PATIENCE_SECONDS = 2 };
	struct timespec deadline;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += PATIENCE_SECONDS;
	for (bool late = false; outstanding(events) && c->fd >= 0;)
		if (late)
			pthread_cond_wait(acknowledged, mutex);
		else if ((late = pthread_cond_timedwait(acknowledged, mutex, &deadline) == ETIMEDOUT) && outstanding(events))
			hca_explain(verb, "the call waits until the events that were taken for its object are acknowledged, as it does on hardware; "
					  "call ibv_ack_cq_events, ibv_ack_async_event or rdma_ack_cm_event");
}

static void unlock(void *mutex) { pthread_mutex_unlock(mutex); }

void hca_await_acknowledgements(const struct connection *c, const char *verb, const unsigned *events, pthread_cond_t *acknowledged,
				pthread_mutex_t *mutex)
{
	pthread_cleanup_push(unlock, mutex);
	await_acknowledgements(c, verb, events, acknowledged, mutex);
	pthread_cleanup_pop(false);
}

int hca_refuse(struct connection *c, const char *verb, int error, const char *format, ...)
{
	NO_CANCELLATION;
	char text[sizeof(struct ctl_header) + MAX_WORDS], *start = text + sizeof(struct ctl_header);
	char *words = start + snprintf(start, MAX_WORDS / 8, "%.64s: ", verb);
	va_list args;
	va_start(args, format);
	vsnprintf(words, text + sizeof text - words, format, args);
	va_end(args);
	hca_explain(verb, words);
	// For the daemon's log and hcactl, if that can be done without waiting.
	memcpy(text, &(struct ctl_header){.code = CTL_OP_EXPLAIN_CALL}, sizeof(struct ctl_header));
	if (c && !hca_lost(c))
		send(c->fd, text, sizeof(struct ctl_header) + strlen(start), MSG_NOSIGNAL | MSG_DONTWAIT);
	return errno = error;
}

int hca_read_word(int fd, uint64_t *word)
{
	ssize_t length = read(fd, word, sizeof *word);
	return length == sizeof *word ? 0 : length < 0 ? errno : ENODEV;
}

void hca_make_blocking(int fd) { fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK); }
