// Events.
#include <unistd.h>

#include "objects.h"

struct event {
	struct rdma_cm_event rdma;
	struct id *counted; // whose destruction waits for the acknowledgement
	uint8_t private_data[CTL_MAX_PRIVATE];
};

int hca_post(struct id *id, enum rdma_cm_event_type type, int status)
{
	struct ctl_cm_post request = {.id = id->handle, .type = type, .status = status};
	return CM_CALL(id, .op = CTL_OP_CM_POST, REQUEST(request));
}

static void fill_param(struct event *event, const struct ctl_cm_event *from)
{
	const struct ctl_cm_param *p = &from->param;
	const void *private_data = p->private_size ? memcpy(event->private_data, p->private, sizeof event->private_data) : NULL;
	if (event->rdma.id->qp_type == IBV_QPT_UD)
		event->rdma.param.ud = (struct rdma_ud_param){
			.private_data = private_data, .private_data_len = p->private_size,
			.ah_attr = hca_unpack_av(&from->destination.av), .qp_num = from->destination.qpn, .qkey = from->destination.qkey,
		};
	else
		event->rdma.param.conn = (struct rdma_conn_param){
			.private_data = private_data, .private_data_len = p->private_size, .responder_resources = p->responder_resources,
			.initiator_depth = p->initiator_depth, .retry_count = p->retry_count, .rnr_retry_count = p->rnr_retry_count,
			.flow_control = 1, .qp_num = p->qpn,
		};
}

// adopt returns the identifier of a request, or NULL if that has to be rejected.
static struct id *adopt(struct channel *channel, struct id *listener, const struct ctl_cm_event *from)
{
	struct id *id = hca_new_id(channel, from->id, listener->rdma.context, listener->rdma.ps);
	if (!id)
		return NULL;
	id->tos = listener->tos;
	id->ack_timeout = listener->ack_timeout;
	id->responder_resources = from->param.responder_resources;
	id->initiator_depth = from->param.initiator_depth;
	id->rdma.route.path_rec = &id->path;
	id->rdma.route.num_paths = 1;
	if (hca_place(id, &from->route) || (listener->synchronous && rdma_migrate_id(&id->rdma, NULL))) {
		rdma_destroy_id(&id->rdma);
		return NULL;
	}
	return id;
}

static void acknowledge(struct id *id)
{
	struct manager *m = id->manager;
	pthread_mutex_lock(&m->mutex);
	id->events--;
	pthread_cond_broadcast(&m->acknowledged);
	pthread_mutex_unlock(&m->mutex);
}

// translate reports whether an event is for an identifier that still exists.
static bool translate(struct channel *channel, const struct ctl_cm_event *from, struct event *event)
{
	struct manager *m = channel->manager;
	bool is_request = from->type == RDMA_CM_EVENT_CONNECT_REQUEST;
	pthread_mutex_lock(&m->mutex);
	struct id *id = event->counted = hca_find_id(m, is_request ? from->listener : from->id);
	if (id)
		id->events++;
	pthread_mutex_unlock(&m->mutex);
	if (!id) {
		if (is_request)
			hca_destroy(&m->connection, __func__, CTL_OP_CM_DESTROY, from->id);
		return false;
	}
	event->rdma = (struct rdma_cm_event){.event = from->type, .status = from->status, .listen_id = is_request ? &id->rdma : NULL};
	if (is_request && !(id = adopt(channel, id, from))) {
		acknowledge(event->counted);
		return false;
	}
	event->rdma.id = &id->rdma;
	// A synchronous request keeps its event for as long as it likes, and its listener may go first.
	if (is_request && id->synchronous) {
		acknowledge(event->counted);
		event->counted = id;
		id->events++;
	}
	fill_param(event, from);
	if (from->type == RDMA_CM_EVENT_MULTICAST_JOIN)
		hca_announce_group(id, &event->rdma);
	if (from->type == RDMA_CM_EVENT_ESTABLISHED && id->rdma.qp)
		id->rdma.qp->state = IBV_QPS_RTS;
	return true;
}

int rdma_get_cm_event(struct rdma_event_channel *rdma, struct rdma_cm_event **made)
{
	struct channel *channel = channel_of(rdma);
	struct connection *c = &channel->manager->connection;
	uint32_t handle = channel->handle;
	for (;;) {
		struct ctl_cm_event next;
		char words[MAX_WORDS] = "";
		uint64_t word;
		// Nothing is held here, because programs end their event threads by cancelling them.
		int error = c->fd < 0 ? ENODEV : hca_read_word(rdma->fd, &word);
		if (error && error != ENODEV)
			return hca_minus(error);
		struct event *event = calloc(1, sizeof *event);
		if (!event)
			return -1;
		if (!(error = hca_call(c, &(struct call){.op = CTL_OP_CM_NEXT_EVENT, REQUEST(handle), REPLY(next), .words = words})) && next.id &&
		    translate(channel, &next, event)) {
			if (*words)
				hca_explain(rdma_event_str(next.type), words);
			*made = &event->rdma;
			return 0;
		}
		free(event);
		// Another thread has destroyed the channel. On Linux this one sleeps on, and rping counts on that as it exits.
		while (error == EINVAL)
			pause();
		if (error)
			return hca_minus(hca_refuse(NULL, __func__, error, "the daemon is gone, or the channel was made before a fork"));
	}
}

int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	if (!rdma)
		return hca_minus(EINVAL);
	struct event *event = container_of(rdma, struct event, rdma);
	acknowledge(event->counted);
	free(event);
	return 0;
}

int hca_complete(struct id *id)
{
	struct rdma_cm_event **event = &id->rdma.event;
	if (!id->synchronous)
		return 0;
	if (*event)
		rdma_ack_cm_event(*event);
	*event = NULL;
	if (rdma_get_cm_event(id->rdma.channel, event))
		return -1;
	return hca_minus((*event)->status > 0 ? ECONNREFUSED : -(*event)->status);
}

const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAMED(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
	static const char *const names[] = {
		NAMED(ADDR_RESOLVED),	NAMED(ADDR_ERROR),	NAMED(ROUTE_RESOLVED), NAMED(ROUTE_ERROR),    NAMED(CONNECT_REQUEST), NAMED(CONNECT_RESPONSE),
		NAMED(CONNECT_ERROR),	NAMED(UNREACHABLE),	NAMED(REJECTED),       NAMED(ESTABLISHED),    NAMED(DISCONNECTED),    NAMED(DEVICE_REMOVAL),
		NAMED(MULTICAST_JOIN), NAMED(MULTICAST_ERROR), NAMED(ADDR_CHANGE),    NAMED(TIMEWAIT_EXIT),
	};
	return (unsigned)event < sizeof names / sizeof *names ? names[event] : "UNKNOWN EVENT";
}
