// What this machine can do at best: the floors under every latency and bandwidth figure.
// Usage: floors NAME. Prints that figure alone.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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
static double copies(int through_kernel, int rounds) {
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
	struct iovec from = {src, MIB}, to = {dst, MIB};
	ssize_t done = MIB;
	double t = now();
	for (int i = 0; i < rounds && done == MIB; i++) {
		if (through_kernel) done = process_vm_writev(pid, &from, 1, &to, 1, 0);
		else memcpy(map, src, MIB), atomic_signal_fence(memory_order_seq_cst);
	}
	t = now() - t;
	if (done != MIB) perror("process_vm_writev");
	kill(pid, SIGKILL), wait(0);
	if (done != MIB) exit(1);
	return MIB * (double)rounds / t / 1e9;
}

int main(int argc, char **argv) {
	const char *name = argc == 2 ? argv[1] : "";
	double figure;
	alarm(50);
	if (!strcmp(name, "shm_latency")) figure = pingpong(SPIN, 100000);
	else if (!strcmp(name, "futex_latency")) figure = pingpong(SLEEP, 20000);
	else if (!strcmp(name, "shm_relayed_latency")) figure = relayed(30000);
	else if (!strcmp(name, "memcpy_1MiB")) figure = copies(0, 2000);
	else if (!strcmp(name, "process_vm_1MiB")) figure = copies(1, 2000);
	else return fprintf(stderr, "floors: there is no floor named '%s'\n", name), 2;
	printf("%f\n", figure);
}
