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

	pthread_mutex_t mutex; // guards the devices, the tree, and the events and groups of its identifiers
	pthread_cond_t acknowledged;
	void *ids; // a search tree, by handle
};

// hca_manager returns the process's, or NULL with errno set. A forked child gets its own, as does a process whose daemon has gone.
struct manager *hca_manager(void);
struct ibv_context *hca_shared_device(struct manager *m, uint32_t index);
struct ibv_pd *hca_shared_pd(struct manager *m, struct ibv_context *verbs);

struct channel {
	struct rdma_event_channel rdma;
	struct manager *manager;
	uint32_t handle;
};

static inline struct channel *channel_of(struct rdma_event_channel *rdma) { return container_of(rdma, struct channel, rdma); }

struct group {
	struct ctl_addr address;
	struct ctl_cm_destination destination;
	void *context;
	bool send_only, announced, attached;
	struct group *next;
};

struct id {
	uint32_t handle; // first: the tree compares it
	struct rdma_cm_id rdma;
	struct manager *manager;
	unsigned events;  // that have been given out, and not acknowledged
	bool synchronous; // its channel is its own, and each call waits for its event
	bool bound, routed;
	uint8_t tos, ack_timeout;
	uint8_t responder_resources, initiator_depth; // that a request has asked for
	struct ibv_sa_path_rec path;
	struct group *groups;

	// What a listener from rdma_create_ep gives each request.
	struct ibv_qp_init_attr qp_attr;
	bool makes_qps;
};

static inline struct id *id_of(struct rdma_cm_id *rdma) { return container_of(rdma, struct id, rdma); }

#define CM_CALL(id, ...) CALL(&(id)->manager->connection, __VA_ARGS__)
#define CM_REFUSE(id, error, ...) hca_minus(REFUSE(&(id)->manager->connection, error, __VA_ARGS__))

// Unless they say otherwise, these return 0 or an errno.

// id.c. hca_new_id returns NULL if there is no memory. hca_find_id needs the manager's mutex.
struct id *hca_new_id(struct channel *channel, uint32_t handle, void *context, enum rdma_port_space space);
struct id *hca_find_id(struct manager *m, uint32_t handle);

// address.c. hca_place takes in where the daemon says that an identifier is.
int hca_place(struct id *id, const struct ctl_cm_route *route);
int hca_pack_address(struct id *id, const char *verb, const struct sockaddr *address, struct ctl_addr *packed);

// event.c. hca_post queues an event that the library makes itself.
int hca_post(struct id *id, enum rdma_cm_event_type type, int status);
// hca_complete waits for a synchronous identifier's event, and returns as the public calls do.
int hca_complete(struct id *id);

// multicast.c. hca_announce_group fills in the event for the oldest join.
void hca_announce_group(struct id *id, struct rdma_cm_event *event);
void hca_leave_groups(struct id *id);
void hca_detach_groups(struct id *id);

#pragma GCC visibility pop
