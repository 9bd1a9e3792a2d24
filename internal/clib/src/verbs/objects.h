// The objects behind the public structs, and what the files of libibverbs share.
#pragma once

#include <infiniband/verbs.h>

#include "../common/address.h"
#include "../common/control.h"

// The public header makes these names stand for inline functions.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#pragma GCC visibility push(hidden)

struct device {
	struct ibv_device ibv;
	char zeros[128]; // vendor libraries look for a mark of theirs just past the public part
	int index;
	uint64_t guid;
	struct device *next;
};

// An entry finds an object by its handle, and counts the events that name it.
struct entry {
	uint32_t handle;
	struct entry *next;
	unsigned events; // that have been given out, less those acknowledged
};

struct table {
	struct entry **buckets;
	size_t size, count;
};

// hca_insert cannot fail once hca_reserve has succeeded.
bool hca_reserve(struct table *t);
void hca_insert(struct table *t, struct entry *e, uint32_t handle);
void hca_remove(struct table *t, struct entry *e);
struct entry *hca_find(const struct table *t, uint32_t handle);

// An object that a sleeping thread can outlast has references. drop_reference reports whether that was the last.
static inline void add_reference(unsigned *references) { __atomic_add_fetch(references, 1, __ATOMIC_RELAXED); }
static inline bool drop_reference(unsigned *references) { return !__atomic_sub_fetch(references, 1, __ATOMIC_ACQ_REL); }

struct context {
	struct connection connection;
	struct ctl_device info;
	char *arena;
	int bell;
	bool by_pid, memory_passed, told_fatal;
	bool strict, sends_held;

	bool closed;
	unsigned references;	   // by async_fd while it is open, and by each channel
	unsigned async_references; // to async_fd: by the program until it closes the device, and by each ibv_get_async_event

	pthread_mutex_t mutex; // guards the tables, their entries' events, and the channels' backlogs
	pthread_cond_t acknowledged;
	struct table cqs, qps, srqs;

	struct verbs_context verbs; // last: the public struct ends it
};

static inline struct context *context_of(struct ibv_context *ibv) { return container_of(ibv, struct context, verbs.context); }
static inline struct connection *connection_of(struct ibv_context *ibv) { return &context_of(ibv)->connection; }

void hca_release_context(struct context *c);
void hca_release_async_fd(struct context *c);

// linger.c. hca_pipe_writer returns a writing end of a channel's pipe, or with 0 of async_fd, or else -1.
int hca_pipe_writer(struct context *c, uint32_t channel);
// hca_linger keeps such an end open until hca_end_lingering finds that its pipe has no readers, or is given until_closed.
void hca_linger(int writer, const struct context *until_closed);
void hca_end_lingering(const struct context *closed);

// hca_enlist and hca_delist keep one of a context's tables. The second waits until the object's events have been acknowledged.
int hca_enlist(struct context *c, struct table *t, struct entry *e, uint32_t handle);
void hca_delist(struct context *c, const char *verb, struct table *t, struct entry *e);
void hca_acknowledge(struct context *c, const char *verb, struct entry *e, unsigned events);

// procmem.c. hca_pass_memory comes before each registration.
int hca_pass_memory(struct context *c, const char *verb);

// agent.c. hca_start_agent returns the daemon's end of a new agent's socket, or minus an errno.
int hca_start_agent(void);

// strict.c. hca_announce has a strict daemon look at the new requests of a queue pair, or else of a shared receive queue.
void hca_announce(struct context *c, uint32_t qp, uint32_t srq);
void hca_release_held(struct context *c);

// hca_release_sends tells a strict daemon that the program waits, so that it can hold its sends back no longer.
static inline void hca_release_sends(struct context *c)
{
	if (__atomic_load_n(&c->sends_held, __ATOMIC_RELAXED))
		hca_release_held(c);
}

struct ring {
	char *base;
	uint64_t mask, stride;
};

static inline struct ring ring_at(struct context *c, struct ring_geometry g) { return (struct ring){c->arena + g.offset, g.mask, g.stride}; }
static inline void *ring_slot(const struct ring *r, uint64_t position) { return r->base + (position & r->mask) * r->stride; }

struct srq {
	struct ibv_srq ibv;
	struct entry entry;
	struct ring ring;
	struct ring_srq_shared *shared;
	uint32_t depth, max_sge;

	pthread_mutex_t mutex; // of posters
	uint64_t next;
	uint32_t posted, freed;
	uint8_t *used; // by slot, until its completion has left its queue
};

void hca_srq_free(struct srq *srq, uint64_t position);
// hca_srq_free_claims frees every slot that a work queue, which takes no more, has claimed.
void hca_srq_free_claims(struct srq *srq, uint32_t claimant);

// A work_queue is a send or a receive queue. As on hardware, only polling a completion frees its slot and those before it.
struct work_queue {
	struct entry entry; // in its completion queue's table, by the name that completions give it
	struct qp *qp;
	struct srq *srq; // where its requests come from, if they are shared
	struct ring ring;
	uint32_t depth, max_sge;
	uint8_t sl; // to report in place of a datagram's own, or 0

	pthread_mutex_t mutex; // of posters
	uint64_t next, freed;

	struct held *oldest_held, *newest_held; // guarded by its completion queue's mutex
};

// depart frees a request's slot. Its completion must have left its queue first, or the next could find no room.
static inline void depart(struct work_queue *q, uint64_t position)
{
	if (q->srq)
		hca_srq_free(q->srq, position);
	else
		store_release(q->freed, position + 1);
}

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct entry entry;
	struct ring_qp_shared *shared;
	uint32_t bell_slot, max_inline;
	bool signal_all, extended;
	struct work_queue send, recv;

	// The requests that are being written, from send.next on.
	uint32_t drafts;
	struct ring_send_slot *draft; // the latest; NULL after a failure
	int failure;
	pthread_t batcher; // the thread that is between ibv_wr_start and the batch's end, or 0
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct entry entry;

	size_t backlogged;     // its events in its channel's backlog
	uint32_t fired_arming; // the generation of its latest event

	pthread_mutex_t mutex; // guards this group, and is never held while the program runs
	struct ring_cq_shared *shared;
	struct ring_cq_ring_shared *indices;
	struct ring_cq_slot *slots;
	uint64_t mask, next;
	struct table queues;
	struct held *oldest_held, *newest_held;
	uint64_t held_count;
	unsigned empty_polls;

	// The completion of an extended poll. Unless single_threaded, batch_mutex is held from ibv_start_poll to ibv_end_poll.
	pthread_mutex_t batch_mutex;
	bool single_threaded;
	struct ibv_wc current;
	uint64_t timestamp;
};

static inline struct ring_completion *published(const struct cq *cq, uint64_t position)
{
	struct ring_cq_slot *slot = &cq->slots[position & cq->mask];
	return load_acquire(slot->stamp) == position + 1 ? &slot->completion : NULL;
}

// hca_queue_of returns NULL if the work queue of a completion has gone.
static inline struct work_queue *hca_queue_of(const struct cq *cq, const struct ring_completion *c)
{
	struct entry *owner = hca_find(&cq->queues, c->queue);
	return owner ? container_of(owner, struct work_queue, entry) : NULL;
}

struct backlog {
	uint32_t *handles; // of completion queues, from first to end; those that have been destroyed are passed over
	size_t first, end, size;
	size_t waiting;	   // events of queues that still exist
	unsigned readers;  // threads that wait on the pipe, without the mutex
	unsigned armings;  // counted without the mutex
	bool marked;	   // the pipe holds the marker
	bool must_collect; // the pipe is to be emptied
};

struct channel {
	struct ibv_comp_channel ibv;
	uint32_t handle;
	unsigned references; // by the program, by each completion queue, and by each ibv_get_cq_event
	struct backlog backlog;
};

static inline struct channel *channel_of(struct ibv_comp_channel *ibv) { return container_of(ibv, struct channel, ibv); }
static inline struct cq *cq_of(struct ibv_cq *ibv) { return container_of(ibv, struct cq, ibv); }
static inline struct qp *qp_of(struct ibv_qp *ibv) { return container_of(ibv, struct qp, ibv); }
static inline struct srq *srq_of(struct ibv_srq *ibv) { return container_of(ibv, struct srq, ibv); }

void hca_release_channel(struct channel *channel);

// backlog.c. hca_backlog_push takes in a word from the pipe, for which there must be room. hca_backlog_settle follows any change, and
// leaves the pipe readable just if there is an event. hca_backlog_drop follows a queue's removal from its table.
bool hca_backlog_reserve(struct channel *channel, size_t count);
void hca_backlog_push(struct channel *channel, uint64_t word);
struct cq *hca_backlog_pop(struct channel *channel);
void hca_backlog_settle(struct channel *channel);
void hca_backlog_drop(struct channel *channel, struct cq *cq);
// hca_backlog_note_arming keeps the pipe from filling up. It takes the context's mutex itself.
void hca_backlog_note_arming(struct channel *channel);

// cq.c. A work queue's completions are delivered from hca_follow until hca_forget, which removes those that are left.
struct cq *hca_create_cq(const char *verb, struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, int64_t depth);
int hca_follow(struct cq *cq, struct work_queue *q, uint32_t id);
void hca_forget(struct cq *cq, struct work_queue *q);
// hca_take_held delivers the oldest of the completions that hca_forget has moved out of the ring. There must be one.
struct work_queue *hca_take_held(struct cq *cq, struct ring_completion *c);
// hca_take_one delivers the next completion, and returns 0, ENOENT if there is none, or why the queue has failed.
// With begins, a poll that finds nothing lets the daemon run.
int hca_take_one(struct cq *cq, struct ibv_wc *wc, uint64_t *timestamp, bool begins);
int hca_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int hca_req_notify_cq(struct ibv_cq *cq, int solicited_only);
struct ibv_cq_ex *hca_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);

// draft.c. Requests are drafted between hca_begin_posts and hca_end_posts. After a failure the rest does nothing.
void hca_begin_posts(struct qp *qp);
struct ring_send_slot *hca_draft(struct qp *qp, uint64_t id, unsigned opcode, unsigned flags);
void hca_draft_list(struct qp *qp, size_t count, const struct ibv_sge *list);
void hca_draft_inline(struct qp *qp, const void *data, size_t length);
void hca_draft_datagram(struct qp *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey);
void hca_draft_bind(struct qp *qp, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info);
// hca_end_posts publishes the first count drafts, and returns the failure or 0.
int hca_end_posts(struct qp *qp, uint32_t count);
void hca_ring_doorbell(struct qp *qp);

int hca_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int hca_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int hca_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
struct ibv_qp *hca_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
// hca_extend gives a queue pair the ibv_wr calls.
void hca_extend(struct qp *qp);

struct ibv_mw *hca_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int hca_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int hca_dealloc_mw(struct ibv_mw *mw);
int hca_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *list, uint32_t count);

int hca_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input, struct ibv_device_attr_ex *attr, size_t size);
int hca_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);
int hca_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
bool hca_is_roce(struct ibv_context *context, uint8_t port);

#pragma GCC visibility pop
