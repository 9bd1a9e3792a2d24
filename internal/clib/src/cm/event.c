// Events.
#include <sys/socket.h>
#include <unistd.h>

#include "objects.h"

struct event {
	struct rdma_cm_event rdma;
	struct id *counted; // whose destruction waits for the acknowledgement
	struct group *group; // likewise, or NULL
	uint8_t private_data[CTL_MAX_PRIVATE];
};

int hca_post(struct id *id, enum rdma_cm_event_type type, int status)
{
	struct ctl_cm_post request = {.id = id->handle, .type = type, .status = status};
	return CM_CALL(id, .op = CTL_OP_CM_POST, REQUEST(request));
}

void hca_retract(struct id *id, enum rdma_cm_event_type type, uint32_t tag)
{
	struct ctl_cm_post request = {.id = id->handle, .type = type, .tag = tag};
	struct ctl_cm_level level;
	if (!hca_call(&id->manager->connection, &(struct call){.op = CTL_OP_CM_RETRACT, REQUEST(request), REPLY(level)}))
		hca_lower(channel_of(id->rdma.channel), level);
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
			.flow_control = p->flow_control, .srq = p->srq, .qp_num = p->qpn,
		};
}

// adopt returns the identifier of a request, or NULL if that has had to be rejected.
static struct id *adopt(struct channel *channel, struct id *listener, const struct ctl_cm_event *from)
{
	struct id *id = hca_new_id(channel, from->id, listener->rdma.context, listener->rdma.ps);
	if (!id)
		return NULL;
	id->unaccepted = true;
	id->tos = listener->tos;
	id->ack_timeout = listener->ack_timeout;
	id->responder_resources = from->param.responder_resources;
	id->initiator_depth = from->param.initiator_depth;
	id->rdma.route.path_rec = &id->path;
	id->rdma.route.num_paths = 1;
	if (hca_place(id, &from->route)) {
		hca_forget_id(id, "rdma_get_cm_event");
		free(id);
		return NULL;
	}
	return id;
}

// translate reports whether an event is one for the program. It needs the lock.
static bool translate(struct channel *channel, const struct ctl_cm_event *from, struct event *event)
{
	bool is_request = from->type == RDMA_CM_EVENT_CONNECT_REQUEST;
	struct id *counted = hca_find_id(channel->manager, is_request ? from->listener : from->id);
	struct id *id = counted && is_request ? adopt(channel, counted, from) : counted;
	if (!id || (id->connect_failed && (from->type == RDMA_CM_EVENT_REJECTED || from->type == RDMA_CM_EVENT_DISCONNECTED)))
		return false;
	*event = (struct event){
		.rdma = {.id = &id->rdma, .listen_id = is_request ? &counted->rdma : NULL, .event = from->type, .status = from->status},
		.counted = counted,
	};
	counted->events++;
	fill_param(event, from);
	if (from->param.ece_vendor)
		id->remote_ece = (struct ibv_ece){.vendor_id = from->param.ece_vendor, .options = from->param.ece_options};
	if (from->type == RDMA_CM_EVENT_MULTICAST_JOIN)
		event->group = hca_announce_group(id, from->tag, &event->rdma);
	return true;
}

// announce_removal makes the event for the channel's next identifier that has lost its device with the daemon. It needs the lock.
static bool announce_removal(struct channel *channel, struct event *event)
{
	for (struct id *id; (id = channel->ids);) {
		hca_delist(id);
		if (id->rdma.verbs && !id->unaccepted) {
			*event = (struct event){.rdma = {.id = &id->rdma, .event = RDMA_CM_EVENT_DEVICE_REMOVAL}, .counted = id};
			id->events++;
			return true;
		}
	}
	return false;
}

// take returns EAGAIN if there is no event after all, and EBADF if the channel has been destroyed. It needs the lock.
static int take(struct manager *m, uint32_t handle, struct event *event, char words[MAX_WORDS])
{
	struct ctl_cm_event next;
	struct channel *channel = hca_find_channel(m, handle);
	if (!channel)
		return EBADF;
	int error = hca_call(&m->connection, &(struct call){.op = CTL_OP_CM_NEXT_EVENT, REQUEST(handle), REPLY(next), .words = words});
	if (error)
		return hca_lost(&m->connection) && announce_removal(channel, event) ? 0 : error;
	hca_lower(channel, next.cm_level);
	return next.id && translate(channel, &next, event) ? 0 : EAGAIN;
}

static void acknowledge(struct event *event)
{
	struct id *id = event->counted;
	struct manager *m = id->manager;
	hca_lock(m);
	id->events--;
	if (id->old_events)
		id->old_events--;
	if (event->group)
		event->group->events--;
	pthread_cond_broadcast(&m->acknowledged);
	hca_unlock(m);
}

// make_synchronous gives the request of a synchronous listener a channel of its own, or else rejects it and returns false.
// The request keeps its event for as long as it likes, and its listener may go first.
static bool make_synchronous(struct event *event)
{
	struct id *id = id_of(event->rdma.id);
	acknowledge(event);
	if (rdma_migrate_id(&id->rdma, NULL)) {
		rdma_destroy_id(&id->rdma);
		return false;
	}
	event->counted = id;
	id->events++; // no other thread knows of it yet
	return true;
}

// act_on does what librdmacm does as it hands an event over, and reports whether that is still one for the program.
static bool act_on(struct event *event)
{
	struct id *id = id_of(event->rdma.id);
	switch (event->rdma.event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return !event->counted->synchronous || make_synchronous(event);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		event->rdma.status = id->rdma.qp ? -hca_confirm(id) : 0;
		id->connect_failed = event->rdma.status != 0;
		if (id->rdma.qp)
			event->rdma.event = id->connect_failed ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (id->rdma.qp && id->rdma.qp->state == IBV_QPS_INIT) // the daemon has moved it
			id->rdma.qp->state = IBV_QPS_RTS;
		break;
	case RDMA_CM_EVENT_REJECTED:
		hca_flush_qp(id);
		break;
	default:
		break;
	}
	return true;
}

// deliver cannot be cancelled, or an event that has left its queue would be lost, and never be acknowledged.
static int deliver(struct manager *m, uint32_t handle, struct rdma_cm_event **made)
{
	NO_CANCELLATION;
	char words[MAX_WORDS] = "";
	struct event *event = malloc(sizeof *event);
	if (!event)
		return ENOMEM;
	hca_lock(m);
	int error = take(m, handle, event, words);
	hca_unlock(m);
	if (!error && !act_on(event))
		error = EAGAIN;
	if (error) {
		free(event);
	} else {
		if (*words)
			hca_explain(rdma_event_str(event->rdma.event), words);
		*made = &event->rdma;
	}
	return error;
}

int rdma_get_cm_event(struct rdma_event_channel *rdma, struct rdma_cm_event **made)
{
	// Another thread may destroy the channel during the wait.
	struct manager *m = channel_of(rdma)->manager;
	uint32_t handle = channel_of(rdma)->handle;
	int fd = rdma->fd, error = m->connection.fd < 0 ? ENODEV : EAGAIN;
	if (!made)
		return hca_minus(EINVAL);
	while (error == EAGAIN) {
		uint64_t word;
		// Nothing is held or taken here, because programs end their event threads by cancelling them.
		if (recv(fd, &word, sizeof word, MSG_PEEK) < 0)
			return -1;
		error = deliver(m, handle, made);
	}
	// On Linux a thread whose channel has been destroyed sleeps on, and rping counts on that as it exits.
	while (error == EBADF)
		pause();
	if (error == ENODEV)
		hca_refuse(NULL, __func__, error, "the daemon is gone, or the channel was made before a fork");
	return hca_minus(error);
}

int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	if (!rdma)
		return hca_minus(EINVAL);
	struct event *event = container_of(rdma, struct event, rdma);
	acknowledge(event);
	free(event);
	return 0;
}

int hca_complete(struct id *id)
{
	struct rdma_cm_event **event = &id->rdma.event;
	if (*event)
		rdma_ack_cm_event(*event);
	*event = NULL;
	if (rdma_get_cm_event(id->rdma.channel, event))
		return -1;
	if ((*event)->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return hca_minus(ENODEV);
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
