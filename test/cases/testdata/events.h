// Shared by the cases about events and cancellation.
#pragma once
#include "common.h"

#include <sys/syscall.h>

static inline void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	ZERO(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

// A queue pair that is connected to itself, with a completion queue of its own on a channel.
static inline struct ibv_qp *new_source(struct ibv_pd *pd, struct ibv_comp_channel *channel)
{
	struct ibv_qp *qp = new_qp(pd, MUST(ibv_create_cq(pd->context, 256, NULL, channel, 0)), NULL);
	connect_qp(qp, own_address(pd->context), qp->qp_num);
	return qp;
}

// Arms the queue, and has it fire. The event may be a moment behind the completion.
static inline void fire(struct ibv_qp *qp)
{
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
	struct ibv_wc wc;
	ZERO(ibv_req_notify_cq(qp->send_cq, 0) || ibv_post_send(qp, &wr, &bad));
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		;
	ZERO(wc.status);
}

static inline void destroy_source(struct ibv_qp *qp)
{
	struct ibv_cq *cq = qp->send_cq;
	ZERO(ibv_destroy_qp(qp) || ibv_destroy_cq(cq));
}

// Waits for an event, and acknowledges it.
static inline struct ibv_cq *next_event_of(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;
	ZERO(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return cq;
}

// The same, for an event that the descriptor must show.
static inline struct ibv_cq *next_fired(struct ibv_comp_channel *channel)
{
	EXPECT(readable(channel->fd, PATIENCE), "an event is missing");
	return next_event_of(channel);
}

struct sleeper {
	pthread_t thread;
	void *(*run)(void *), *argument;
	pid_t tid;
};

static inline void *enter_sleeper(void *argument)
{
	struct sleeper *s = argument;
	__atomic_store_n(&s->tid, syscall(SYS_gettid), __ATOMIC_RELEASE);
	return s->run(s->argument);
}

// Waits until a thread sleeps, and reports false if it ends instead.
static inline bool sleeps(struct sleeper *s)
{
	for (char path[64], state = 0; state != 'S'; sched_yield()) {
		snprintf(path, sizeof path, "/proc/self/task/%d/stat", s->tid);
		FILE *file = fopen(path, "r");
		bool there = file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1;
		if (file)
			fclose(file);
		if (!there)
			return false;
	}
	return true;
}

static inline struct sleeper *start_sleeper(void *(*run)(void *), void *argument)
{
	struct sleeper *s = MUST(calloc(1, sizeof *s));
	*s = (struct sleeper){.run = run, .argument = argument};
	ZERO(pthread_create(&s->thread, NULL, enter_sleeper, s));
	while (!__atomic_load_n(&s->tid, __ATOMIC_ACQUIRE))
		sched_yield();
	EXPECT(sleeps(s), "a call that should wait has returned");
	return s;
}

// Cancels a thread, and reports whether it was still running.
static inline bool cancel(struct sleeper *s)
{
	void *result;
	pthread_cancel(s->thread);
	ZERO(pthread_join(s->thread, &result));
	return result == PTHREAD_CANCELED;
}

// These return the call's errno.
static inline void *get_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	return (void *)(intptr_t)(ibv_get_cq_event(channel, &cq, &context) ? errno : 0);
}

static inline void *get_async_event(void *context)
{
	struct ibv_async_event event;
	return (void *)(intptr_t)(ibv_get_async_event(context, &event) ? errno : 0);
}
