// What this machine can do at best: the floors under every latency and bandwidth figure.
// Usage: floors NAME. Prints that figure alone.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20 };
typedef struct { _Alignas(128) atomic_int n; } line;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}
static void *shared(size_t n) {
	return memset(mmap(0, n, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 0, n);
}

enum wait { SPIN, YIELD, SLEEP };
static void await(line *l, int want, enum wait how) {
	for (int seen; (seen = atomic_load(&l->n)) != want;) {
		if (how == YIELD) sched_yield();
		if (how == SLEEP) syscall(SYS_futex, &l->n, FUTEX_WAIT, seen, 0, 0, 0);
	}
}
static void post(line *l, int value, enum wait how) {
	atomic_store_explicit(&l->n, value, memory_order_release);
	if (how == SLEEP) syscall(SYS_futex, &l->n, FUTEX_WAKE, 1, 0, 0, 0);
}

// One-way microseconds between two processes that share a cache line.
static double pingpong(enum wait how, int rounds) {
	line *l = shared(2 * sizeof *l);
	if (!fork()) {
		for (int i = 1; i <= rounds; i++) await(l, i, how), post(l + 1, i, how);
		_exit(0);
	}
	double t = now();
	for (int i = 1; i <= rounds; i++) post(l, i, how), await(l + 1, i, how);
	t = now() - t;
	wait(0);
	return t / rounds / 2 * 1e6;
}

// The same through a third process, as through a daemon; all three yield while they wait.
static double relayed(int rounds) {
	line *l = shared(4 * sizeof *l);
	if (!fork()) {
		for (int i = 1; i <= rounds; i++) await(l + 1, i, YIELD), post(l + 2, i, YIELD);
		_exit(0);
	}
	if (!fork()) {
		for (int i = 1; i <= rounds; i++)
			await(l, i, YIELD), post(l + 1, i, YIELD), await(l + 2, i, YIELD), post(l + 3, i, YIELD);
		_exit(0);
	}
	double t = now();
	for (int i = 1; i <= rounds; i++) post(l, i, YIELD), await(l + 3, i, YIELD);
	t = now() - t;
	wait(0), wait(0);
	return t / rounds / 2 * 1e6;
}

// GB/s of 1 MiB copies into shared memory, or into another process through the kernel.
static double copies(int through_kernel, ssize_t size, int rounds) {
	char *src = memset(malloc(MIB), 1, MIB), *dst = malloc(MIB), *map = shared(MIB), byte;
	int ready[2];
	if (pipe(ready)) exit(1);
	pid_t pid = fork();
	if (!pid) {
		memset(dst, 2, MIB);
		if (write(ready[1], dst, 1) == 1) pause();
		_exit(0);
	}
	if (read(ready[0], &byte, 1) != 1) exit(1);
	struct iovec from = {src, size}, to = {dst, size};
	ssize_t done = size;
	double t = now();
	for (int i = 0; i < rounds && done == size; i++) {
		if (through_kernel) done = process_vm_writev(pid, &from, 1, &to, 1, 0);
		else memcpy(map, src, size), atomic_signal_fence(memory_order_seq_cst);
	}
	t = now() - t;
	if (done != size) perror("process_vm_writev");
	kill(pid, SIGKILL), wait(0);
	if (done != size) exit(1);
	return size * (double)rounds / t / 1e9;
}

static void must(int failed, const char *what) {
	if (failed) perror(what), exit(1);
}

// Forks, and gives each process one of two UDP sockets on loopback that are connected to each other.
static int udp_ends(pid_t *child) {
	struct sockaddr_in at[2];
	int ends[2], room = 4 * MIB;
	for (int i = 0; i < 2; i++) {
		socklen_t size = sizeof *at;
		at[i] = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
		must((ends[i] = socket(AF_INET, SOCK_DGRAM, 0)) < 0, "socket");
		must(setsockopt(ends[i], SOL_SOCKET, SO_RCVBUF, &room, sizeof room), "SO_RCVBUF");
		must(bind(ends[i], (struct sockaddr *)(at + i), size) || getsockname(ends[i], (struct sockaddr *)(at + i), &size), "bind");
	}
	for (int i = 0; i < 2; i++) must(connect(ends[i], (struct sockaddr *)(at + 1 - i), sizeof *at), "connect");
	must((*child = fork()) < 0, "fork");
	if (!*child) prctl(PR_SET_PDEATHSIG, SIGKILL), alarm(50);
	return ends[!*child];
}

// One-way microseconds of a small datagram between two processes that poll.
static double udp_pingpong(int rounds) {
	char message[32] = {0};
	pid_t child;
	int end = udp_ends(&child);
	double t = now();
	for (int i = 0; i < rounds; i++) {
		if (child) send(end, message, sizeof message, 0);
		while (recv(end, message, sizeof message, MSG_DONTWAIT) < 0) continue;
		if (!child) send(end, message, sizeof message, 0);
	}
	if (!child) _exit(0);
	t = now() - t;
	wait(0);
	return t / rounds / 2 * 1e6;
}

// GB/s that arrive from a sender that never waits. A system call moves as many packets
// of a 4 KiB path MTU, with their RoCE headers, as one datagram holds.
static double udp_flood(double seconds) {
	static char batch[1 << 16];
	int packet = 4096 + 16, on = 1;
	pid_t child;
	int end = udp_ends(&child);
	if (!child) {
		must(setsockopt(end, SOL_UDP, UDP_SEGMENT, &packet, sizeof packet), "UDP_SEGMENT");
		for (;;) send(end, batch, sizeof batch / packet * packet, 0);
	}
	must(setsockopt(end, SOL_UDP, UDP_GRO, &on, sizeof on), "UDP_GRO");
	double arrived = 0;
	for (double stop = now() + seconds; now() < stop;) {
		ssize_t n = recv(end, batch, sizeof batch, MSG_DONTWAIT);
		if (n > 0) arrived += n;
	}
	kill(child, SIGKILL), wait(0);
	if (!arrived) fputs("floors: no batch of datagrams has arrived\n", stderr), exit(1);
	return arrived / seconds / 1e9;
}

int main(int argc, char **argv) {
	const char *name = argc == 2 ? argv[1] : "";
	double figure;
	alarm(50);
	if (!strcmp(name, "shm_latency")) figure = pingpong(SPIN, 100000);
	else if (!strcmp(name, "futex_latency")) figure = pingpong(SLEEP, 20000);
	else if (!strcmp(name, "shm_relayed_latency")) figure = relayed(30000);
	else if (!strcmp(name, "memcpy_1MiB")) figure = copies(0, MIB, 2000);
	else if (!strcmp(name, "process_vm_1MiB")) figure = copies(1, MIB, 2000);
	else if (!strcmp(name, "process_vm_8B")) figure = 8e-3 / copies(1, 8, 100000); // in microseconds
	else if (!strcmp(name, "udp_latency")) figure = udp_pingpong(20000);
	else if (!strcmp(name, "udp_gso_bandwidth")) figure = udp_flood(0.5);
	else return fprintf(stderr, "floors: there is no floor named '%s'\n", name), 2;
	printf("%f\n", figure);
}
