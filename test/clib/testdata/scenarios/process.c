// Threads, children, signals, and the daemon's death.
#include <dirent.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "scenarios.h"

enum { THREADS = 4, EACH = 100 };

static struct end shared, target;
static atomic_int completed, times_seen[THREADS * EACH], next_id;

static void *add_and_poll(void *unused)
{
	struct ibv_sge sge = part(&shared, 0, 8);
	struct ibv_send_wr *bad, wr = {
		.wr_id = next_id++, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &sge, .num_sge = 1,
		.wr.atomic = {(uintptr_t)target.bytes, 1, 0, target.mr->rkey},
	};
	while (completed < THREADS * EACH) {
		int error = wr.wr_id < THREADS * EACH ? ibv_post_send(shared.qp, &wr, &bad) : ENOMEM;
		TRUE(!error || error == ENOMEM);
		if (!error && (wr.wr_id = next_id++) % 50 == 0) { // control calls, and changes to the tables that polls use
			struct end other = shared;
			add_qp(&other, IBV_QPT_RC);
			OK(ibv_destroy_qp(other.qp));
		}
		struct ibv_wc wc[3];
		int count = ibv_poll_cq(shared.cq, 3, wc);
		TRUE(count >= 0);
		for (int i = 0; i < count; i++, completed++) {
			EQUAL(wc[i].status, IBV_WC_SUCCESS);
			EQUAL(times_seen[wc[i].wr_id]++, 0);
		}
	}
	return unused;
}

void threads(void)
{
	pthread_t all[THREADS];
	open_pair(&shared, &target, IBV_QPT_RC);
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&all[i], NULL, add_and_poll, NULL));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(all[i], NULL));
	EQUAL(*(uint64_t *)target.bytes, THREADS * EACH);
	close_end(&shared);
	close_end(&target);
}

void forks(void)
{
	struct end a, b;
	struct ibv_wc wc;
	open_pair(&a, &b, IBV_QPT_RC);
	channels();
	post_receive(&b, 3, part(&b, 0, 8));
	post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, part(&a, 0, 8));
	await_success(a.cq, IBV_WC_SEND);

	pid_t child = fork();
	if (child == 0) {
		// It can neither use the parent's objects nor, by cleaning up, harm them.
		struct ibv_send_wr wr = {.opcode = IBV_WR_SEND}, *bad;
		EQUAL(ibv_post_send(a.qp, &wr, &bad), ENODEV);
		TRUE(ibv_poll_cq(b.cq, 1, &wc) < 0);
		FAILS(ibv_alloc_pd(a.context), NULL, ENODEV);
		close_end(&a);
		close_end(&b);
		classic();
		channels();
		_exit(0);
	}
	int status;
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
	EQUAL(await_success(b.cq, IBV_WC_RECV).wr_id, 3);
	exchange(&a, &b);
	close_end(&a);
	close_end(&b);
}

static int entries(const char *path)
{
	int count = 0;
	DIR *dir = opendir(path);
	for (struct dirent *e; (e = readdir(dir));)
		count += e->d_name[0] != '.';
	closedir(dir);
	return count;
}

void unobtrusive(void)
{
	struct end a, b;
	int descriptors = entries("/proc/self/fd");
	open_pair(&a, &b, IBV_QPT_RC);
	exchange(&a, &b);
	EQUAL(entries("/proc/self/task"), 1);
	close_end(&a);
	close_end(&b);
	EQUAL(entries("/proc/self/fd"), descriptors);

	channels();
	EQUAL(entries("/proc/self/task"), 1);
	sigset_t blocked;
	OK(sigprocmask(SIG_BLOCK, NULL, &blocked));
	for (int s = 1; s < NSIG; s++) { // the test has told the sanitizers to catch none
		struct sigaction action;
		if (sigaction(s, NULL, &action) == 0)
			TRUE(action.sa_handler == SIG_DFL || (action.sa_handler == SIG_IGN && s != SIGPIPE));
		TRUE(sigismember(&blocked, s) != 1);
	}
}

static void *sleep_on_completions(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	FAILS(ibv_get_cq_event(channel, &cq, &context), -1, ENODEV);
	return NULL;
}

static void *sleep_on_connections(void *channel)
{
	struct rdma_cm_event *event;
	FAILS(rdma_get_cm_event(channel, &event), -1, ENODEV);
	return NULL;
}

void death(void)
{
	struct end a, b;
	struct rdma_cm_id *id;
	pthread_t sleepers[2];
	open_pair(&a, &b, IBV_QPT_RC);
	exchange(&a, &b);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	OK(pthread_create(&sleepers[0], NULL, sleep_on_completions, b.channel) || pthread_create(&sleepers[1], NULL, sleep_on_connections, channel));
	puts("waiting");

	struct ibv_async_event event;
	OK(ibv_get_async_event(b.context, &event));
	EQUAL(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	OK(pthread_join(sleepers[0], NULL) || pthread_join(sleepers[1], NULL));

	// Nothing has told this end, so its polling must find out.
	struct ibv_wc wc;
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND}, *bad;
	int count;
	while (!(count = ibv_poll_cq(a.cq, 1, &wc)))
		;
	TRUE(count < 0);
	EQUAL(ibv_post_send(a.qp, &wr, &bad), ENODEV);
	FAILS(ibv_alloc_pd(b.context), NULL, ENODEV);
	OK(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
	close_end(&a);
	close_end(&b);
}
