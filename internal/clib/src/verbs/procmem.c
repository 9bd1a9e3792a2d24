// Giving the daemon this process's /proc/self/mem. Unlike its pid, that keeps working after setuid, after PR_SET_DUMPABLE,
// after the first thread has ended, and on protected pages.
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "objects.h"

static bool loaded_dumpable;

static bool is_dumpable(void) { return prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 1; }

__attribute__((constructor)) static void note_dumpable(void) { loaded_dumpable = is_dumpable(); }

// Linux hides the memory of a program that its user may not read, and that is not for this library to undo.
static bool is_execute_only(void) { return !loaded_dumpable && faccessat(AT_FDCWD, "/proc/thread-self/exe", R_OK, AT_EACCESS) != 0; }

static int open_writable(const char *path)
{
	static char probe;
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (pwrite(fd, "", 1, (uintptr_t)&probe) == 1)
		return fd;
	close(fd);
	return -EIO;
}

// /proc/self has no memory once the first thread has ended. A thread's own file is the second choice, since on gVisor it ends with the thread.
static int open_mem(void)
{
	int fd = open_writable("/proc/self/mem");
	return fd >= 0 ? fd : open_writable("/proc/thread-self/mem");
}

// The file is root's while the process is not dumpable, so such a process is made dumpable for the moment.
static int open_own_memory(void)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	int fd = open_mem();
	if (fd != -EACCES || is_execute_only())
		return fd;
	pthread_mutex_lock(&mutex);
	bool lifted = !is_dumpable() && prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0;
	fd = open_mem();
	if (lifted)
		prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	pthread_mutex_unlock(&mutex);
	return fd;
}

int hca_pass_memory(struct context *c, const char *verb)
{
	if (load_acquire(c->memory_passed))
		return 0;
	NO_CANCELLATION;
	int fd = open_own_memory();
	if (fd < 0 && !c->by_pid && !is_execute_only())
		fd = hca_start_agent();
	if (fd >= 0) {
		int error = hca_call(&c->connection, &(struct call){c->by_pid ? NULL : verb, CTL_OP_PASS_MEMORY, .pass = &fd});
		close(fd);
		if (!error)
			store_release(c->memory_passed, true);
		return c->by_pid ? 0 : error;
	}
	if (c->by_pid)
		return 0; // the next registration tries again
	if (is_execute_only())
		return hca_refuse(&c->connection, verb, EACCES, "the program's file is execute-only, so its process is not dumpable, and Linux lets "
								"no other process of its user reach its memory; make the file readable (chmod +r)");
	return hca_refuse(&c->connection, verb, -fd, "the daemon cannot use process_vm_writev, and no other way to this memory can be opened: %s", hca_strerror(-fd));
}
