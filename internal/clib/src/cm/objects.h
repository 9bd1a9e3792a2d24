// The objects behind the public structs, and what the files of librdmacm share.
#pragma once

#include <rdma/rdma_cma.h>

#include "../common/address.h"
#include "../common/control.h"

#pragma GCC visibility push(hidden)

// A manager is a process's connection to the daemon's connection manager, and the devices that its identifiers share.
struct manager {
	struct connection connection;
	int device_count;
	struct shared_device {
		struct ibv_device *listed;
		struct ibv_context *verbs; // opened when first needed
		struct ibv_pd *pd;
	} *devices;

	// The mutex guards the devices, the trees, and the events and groups of its identifiers. It is also held over
	// each call that takes events out of a queue, so that what the daemon did is on record before the next such call.
	pthread_mutex_t mutex;
	int cancel_state; // of the thread that holds the mutex
	pthread_cond_t acknowledged;
	void *ids, *channels;	  // search trees, by handle
	struct manager *replaced; // the one before, which stays for its objects
};

// hca_manager returns the process's, or NULL with errno set. A forked child gets its own, as does a process whose daemon has gone.
struct manager *hca_manager(void);
// A thread cannot be cancelled between hca_lock and hca_unlock. Both keep errno.
void hca_lock(struct manager *m);
void hca_unlock(struct manager *m);
// These two need the lock.
struct ibv_context *hca_shared_device(struct manager *m, uint32_t index);
struct ibv_pd *hca_shared_pd(struct manager *m, struct ibv_context *verbs);
// hca_compare_handles orders the structs that begin with a handle.
int hca_compare_handles(const void *a, const void *b);

struct channel {
	uint32_t handle; // first: the tree compares it
	struct rdma_event_channel rdma;
	struct manager *manager;
	struct id *ids; // a list of those that have yet to hear that the daemon has gone
};

static inline struct channel *channel_of(struct rdma_event_channel *rdma) { return container_of(rdma, struct channel, rdma); }

struct group {
	struct ctl_addr address;
	struct ctl_cm_destination destination;
	void *context;
	uint32_t tag;	 // of its event
	unsigned events; // 1 from the taking of that event to its acknowledgement
	bool send_only, attached;
	struct group *next;
};

struct id {
	uint32_t handle; // first: the tree compares it
	struct rdma_cm_id rdma;
	struct manager *manager;
	struct id *next, **link; // in its channel's list, unless link is NULL
	unsigned events;	 // that have been given out, and not acknowledged
	unsigned old_events;	 // the acknowledgements that rdma_migrate_id waits for
	bool synchronous; // its channel is its own, and each call waits for its event
	bool bound, routed;
	bool unaccepted;	// it is a request, and so has no further events yet
	bool connect_failed;	// CONNECT_ERROR is its last event
	struct ibv_qp *made_qp; // by rdma_create_qp; the program may have put another in rdma.qp
	struct ibv_ece local_ece, remote_ece;
	uint8_t tos, ack_timeout;
	uint8_t responder_resources, initiator_depth; // that a request has asked for
	struct ibv_sa_path_rec path;
	struct group *groups;
	uint32_t joins;

	// What a listener from rdma_create_ep gives each request.
	struct ibv_qp_init_attr qp_attr;
	bool makes_qps;
};

static inline struct id *id_of(struct rdma_cm_id *rdma) { return container_of(rdma, struct id, rdma); }

#define CM_CALL(id, ...) CALL(&(id)->manager->connection, __VA_ARGS__)
#define CM_REFUSE(id, error, ...) hca_minus(REFUSE(&(id)->manager->connection, error, __VA_ARGS__))

// Unless they say otherwise, these return 0 or an errno.

// channel.c. All need the lock. hca_lower makes a channel unreadable if a call has emptied its queue.
struct channel *hca_find_channel(struct manager *m, uint32_t handle);
void hca_lower(struct channel *channel, struct ctl_cm_level level);
void hca_enlist(struct channel *channel, struct id *id);
void hca_delist(struct id *id);

// id.c. These three need the lock. hca_new_id returns NULL if there is no memory.
struct id *hca_new_id(struct channel *channel, uint32_t handle, void *context, enum rdma_port_space space);
struct id *hca_find_id(struct manager *m, uint32_t handle);
// hca_forget_id destroys an identifier in the daemon, and leaves its memory to the caller.
int hca_forget_id(struct id *id, const char *verb);
// hca_await_events waits, without the lock, until a count of unacknowledged events is 0. The thread can be cancelled there.
void hca_await_events(struct manager *m, const char *verb, const unsigned *events);

// address.c. hca_place takes in where the daemon says that an identifier is, and needs the lock.
int hca_place(struct id *id, const struct ctl_cm_route *route);
int hca_pack_address(struct id *id, const char *verb, const struct sockaddr *address, struct ctl_addr *packed);

// event.c. hca_post queues an event that the library makes itself.
int hca_post(struct id *id, enum rdma_cm_event_type type, int status);
// hca_retract takes an event out of the channel, if it is still there. It needs the lock.
void hca_retract(struct id *id, enum rdma_cm_event_type type, uint32_t tag);
// hca_complete waits for a synchronous identifier's event, and returns as the public calls do. Callers ask beforehand
// whether it is synchronous, since the thread that gets any other identifier's event may destroy that at once.
int hca_complete(struct id *id);

// connect.c. hca_confirm completes a connection whose reply has been read, where the daemon has left that undone.
int hca_confirm(struct id *id);

// qp.c. hca_ready_qp takes rdma.qp from RESET or INIT to RTS, with the depths of an accept if that is not NULL.
int hca_ready_qp(struct id *id, const struct ctl_cm_param *accept);
// hca_flush_qp takes rdma.qp to ERR, if there is one.
int hca_flush_qp(struct id *id);

// multicast.c. hca_announce_group fills in the event of a join, and returns its group. It needs the lock.
struct group *hca_announce_group(struct id *id, uint32_t tag, struct rdma_cm_event *event);
void hca_leave_groups(struct id *id);
void hca_detach_groups(struct id *id);

#pragma GCC visibility pop
