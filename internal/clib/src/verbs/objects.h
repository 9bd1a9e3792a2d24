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
	unsigned events; // that have been given out, and not acknowledged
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

struct context {
	struct connection connection;
	struct ctl_device info;
	char *arena;
	int bell;
	bool need_memory, told_fatal;
	bool strict, sends_held;

	pthread_mutex_t mutex; // guards the tables, and their entries' events
	pthread_cond_t acknowledged;
	struct table cqs, qps, srqs;

	struct verbs_context verbs; // last: the public struct ends it
};

static inline struct context *context_of(struct ibv_context *ibv) { return container_of(ibv, struct context, verbs.context); }
static inline struct connection *connection_of(struct ibv_context *ibv) { return &context_of(ibv)->connection; }

// hca_enlist and hca_delist keep one of a context's tables. The second waits until the object's events have been acknowledged.
int hca_enlist(struct context *c, struct table *t, struct entry *e, uint32_t handle);
void hca_delist(struct context *c, const char *verb, struct table *t, struct entry *e);
void hca_acknowledge(struct context *c, struct entry *e, unsigned events);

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
};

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
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct entry entry;

	pthread_mutex_t mutex; // guards all below
	struct ring_cq_shared *shared;
	struct ring_cq_ring_shared *indices;
	struct ring_cq_slot *slots;
	uint64_t mask, next;
	struct table queues;
	unsigned empty_polls;

	// The completion of an extended poll.
	struct ibv_wc current;
	uint64_t timestamp;
};

static inline struct cq *cq_of(struct ibv_cq *ibv) { return container_of(ibv, struct cq, ibv); }
static inline struct qp *qp_of(struct ibv_qp *ibv) { return container_of(ibv, struct qp, ibv); }
static inline struct srq *srq_of(struct ibv_srq *ibv) { return container_of(ibv, struct srq, ibv); }

uint32_t hca_channel_handle(struct ibv_comp_channel *channel);

// cq.c. A work queue's completions are delivered from hca_follow until hca_forget, which removes those that are left.
struct cq *hca_create_cq(const char *verb, struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr, int64_t depth);
int hca_follow(struct cq *cq, struct work_queue *q, uint32_t id);
void hca_forget(struct cq *cq, struct work_queue *q);
// hca_take delivers the next completion of a queue that is locked, and returns 0, ENOENT if there is none, or why the queue has failed.
int hca_take(struct cq *cq, struct ibv_wc *wc);
// hca_end_poll unlocks a queue after a poll that has found something or not.
void hca_end_poll(struct cq *cq, bool found);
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
