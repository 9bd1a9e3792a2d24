// A thread that copies for the daemon, where the kernel gives that no way to write this process's memory.
// Package sys describes the messages.
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "objects.h"

static void *serve(void *socket)
{
	int fd = (int)(intptr_t)socket;
	for (struct sys_agent_request request; recv(fd, &request, sizeof request, 0) == sizeof request;) {
		char status = 0;
		struct iovec parts[] = {{&status, 1}, {(void *)request.addr, request.length}};
		if (request.write ? recv(fd, parts[1].iov_base, parts[1].iov_len, 0) < 0
				  : sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL) < 0)
			status = EFAULT;
		if (status || request.write)
			send(fd, &status, 1, MSG_NOSIGNAL);
	}
	close(fd);
	return NULL;
}

int hca_start_agent(void)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
		return -errno;
	// The thread inherits the mask, and must take none of the program's signals.
	sigset_t all, before;
	pthread_t thread;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(&thread, NULL, serve, (void *)(intptr_t)ends[0]);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error) {
		close(ends[0]);
		close(ends[1]);
		return -error;
	}
	pthread_detach(thread);
	return ends[1];
}
