// Finding the daemon, and keeping its connections from a forked child.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "control.h"

enum { HELLO_SECONDS = 5 };

static pthread_mutex_t all_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct connection *all;

static void before_fork(void) { pthread_mutex_lock(&all_mutex); }
static void in_parent(void) { pthread_mutex_unlock(&all_mutex); }

// A child must not act for its parent, nor hide the parent's death by holding its sockets.
static void in_child(void)
{
	NO_CANCELLATION;
	for (struct connection *c = all; c; c = c->next) {
		close(c->fd);
		c->fd = -1;
		c->lost = true;
		pthread_mutex_init(&c->mutex, NULL);
	}
	pthread_mutex_unlock(&all_mutex);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

static const char *setting(const char *name)
{
	const char *value = secure_getenv(name);
	return value && *value ? value : NULL;
}

static void find_socket(char path[PATH_MAX])
{
	const char *given = setting(CTL_SOCKET_VARIABLE), *runtime = setting("XDG_RUNTIME_DIR"), *temp = setting("TMPDIR");
	if (given)
		snprintf(path, PATH_MAX, "%s", given);
	else if (runtime)
		snprintf(path, PATH_MAX, "%s/softhca/hcad.sock", runtime);
	else
		snprintf(path, PATH_MAX, "%s/softhca-%u/hcad.sock", temp ? temp : "/tmp", getuid());
	if (!given && access(path, F_OK) != 0 && access(CTL_SYSTEM_SOCKET, F_OK) == 0)
		snprintf(path, PATH_MAX, "%s", CTL_SYSTEM_SOCKET);
}

// A path may be longer than a socket address, so the socket is named by a descriptor.
static int connect_to(int fd, const char *path)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int file = open(path, O_PATH | O_CLOEXEC), error = 0;
	if (file < 0)
		return errno;
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d", file);
	while (connect(fd, (struct sockaddr *)&address, sizeof address) != 0 && (error = errno) == EINTR)
		error = 0;
	close(file);
	return error;
}

// Cuts the last part off path, and reports whether only owner can write to what is left.
static bool parent_is_only(char *path, uid_t owner)
{
	struct stat about;
	char *slash = strrchr(path, '/');
	if (!slash)
		return false;
	slash[slash == path] = 0;
	return stat(path, &about) == 0 && about.st_uid == owner && !(about.st_mode & 022);
}

// The daemon gets access to all of this process's memory.
static bool trusted(int fd, const char *path)
{
	struct ucred peer;
	socklen_t size = sizeof peer;
	char real[PATH_MAX];
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
		return false;
	return peer.uid == geteuid() || peer.uid == 0 || (realpath(path, real) && parent_is_only(real, peer.uid) && parent_is_only(real, 0));
}

static void set_patience(int fd, int seconds)
{
	struct timeval limit = {.tv_sec = seconds};
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

static int choose_host(struct connection *c, char why[MAX_WORDS])
{
	const char *name = setting(CTL_HOST_VARIABLE);
	if (!name || !name[strspn(name, " \t\r\n")])
		return 0;
	return hca_call(c, &(struct call){.op = CTL_OP_CHOOSE_HOST, .request = name, .request_size = strnlen(name, MAX_WORDS), .words = why});
}

static int greet(struct connection *c, const char *path, char why[MAX_WORDS])
{
	struct ctl_hello hello = {CTL_VERSION};
	set_patience(c->fd, HELLO_SECONDS);
	int error = connect_to(c->fd, path);
	if (error == ENOENT || error == ECONNREFUSED) {
		strcpy(why, setting(CTL_SOCKET_VARIABLE)
			? "none listens there, and the path comes from " CTL_SOCKET_VARIABLE "; start hcad there, correct or unset the variable, "
			  "or run this program with \"hcad exec -- PROGRAM\""
			: "none listens there; run this program with \"hcad exec -- PROGRAM\", start hcad, or set " CTL_SOCKET_VARIABLE);
	} else if (error == EACCES) {
		strcpy(why, "its socket is another user's; start your own hcad, or run that one with --system");
	} else if (error) {
		snprintf(why, MAX_WORDS, "%s", hca_strerror(error));
	} else if (!trusted(c->fd, path)) {
		strcpy(why, "it belongs to another user, and is not in a directory that root gave to that user; start your own hcad");
		error = EACCES;
	} else if (!(error = hca_call(c, &(struct call){.op = CTL_OP_HELLO, REQUEST(hello), .words = why}))) {
		error = choose_host(c, why);
	}
	set_patience(c->fd, 0);
	return error;
}

int hca_dial(struct connection *c)
{
	NO_CANCELLATION;
	static bool said[2]; // a limit is news, whatever was said before
	char path[PATH_MAX], why[MAX_WORDS] = "";
	find_socket(path);
	*c = (struct connection){.mutex = PTHREAD_MUTEX_INITIALIZER};

	pthread_mutex_lock(&all_mutex);
	c->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	int error = c->fd < 0 ? errno : 0;
	c->next = all;
	all = c;
	pthread_mutex_unlock(&all_mutex);

	if (error)
		snprintf(why, sizeof why, "%s", hca_strerror(error));
	else
		error = greet(c, path, why);
	if (error) {
		hca_hang_up(c);
		if (!__atomic_exchange_n(&said[error == EMFILE], true, __ATOMIC_RELAXED))
			fprintf(stderr, "softhca: cannot use the daemon at %s: %s\n", path, why);
	}
	return error;
}

void hca_hang_up(struct connection *c)
{
	NO_CANCELLATION;
	pthread_mutex_lock(&c->mutex); // a thread that waited for an event may be in a call
	pthread_mutex_lock(&all_mutex);
	struct connection **link = &all;
	while (*link != c)
		link = &(*link)->next;
	*link = c->next;
	if (c->fd >= 0)
		close(c->fd);
	c->fd = -1;
	__atomic_store_n(&c->lost, true, __ATOMIC_RELAXED);
	pthread_mutex_unlock(&all_mutex);
	pthread_mutex_unlock(&c->mutex);
}
