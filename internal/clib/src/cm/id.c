// Communication identifiers.
#include <search.h>

#include "objects.h"

struct id *hca_find_id(struct manager *m, uint32_t handle)
{
	struct id **found = tfind(&handle, &m->ids, hca_compare_handles);
	return found ? *found : NULL;
}

struct id *hca_new_id(struct channel *channel, uint32_t handle, void *context, enum rdma_port_space space)
{
	struct manager *m = channel->manager;
	struct id *id = calloc(1, sizeof *id);
	if (id) {
		*id = (struct id){
			.handle = handle, .manager = m,
			.rdma = {.context = context, .ps = space, .qp_type = space == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD},
		};
		if (tsearch(id, &m->ids, hca_compare_handles)) {
			hca_enlist(channel, id);
			return id;
		}
	}
	free(id);
	hca_forget_id(&(struct id){.handle = handle, .manager = m, .rdma.channel = &channel->rdma}, __func__);
	return NULL;
}

int hca_forget_id(struct id *id, const char *verb)
{
	struct manager *m = id->manager;
	struct ctl_cm_level level;
	char words[MAX_WORDS];
	int error = hca_call(&m->connection, &(struct call){.op = CTL_OP_CM_DESTROY, REQUEST(id->handle), REPLY(level), .words = words});
	if (error && !hca_lost(&m->connection))
		return hca_refuse(&m->connection, verb, error, "%s", words);
	if (!error)
		hca_lower(channel_of(id->rdma.channel), level);
	tdelete(id, &m->ids, hca_compare_handles);
	hca_delist(id);
	return 0;
}

int rdma_create_id(struct rdma_event_channel *given, struct rdma_cm_id **made, void *context, enum rdma_port_space ps)
{
	// Libraries try this space to see whether it is there, so its absence is not worth a word.
	if (ps == RDMA_PS_IB)
		return hca_minus(EOPNOTSUPP);
	struct rdma_event_channel *rdma = given ? given : rdma_create_event_channel();
	if (!rdma)
		return -1;
	struct channel *channel = channel_of(rdma);
	struct ctl_cm_create request = {
		.device = CTL_ANY_DEVICE, .space = ps == RDMA_PS_IPOIB ? RDMA_PS_UDP : ps, .queue = channel->handle, .librdmacm = true,
	};
	uint32_t handle;
	struct id *id = NULL;
	hca_lock(channel->manager);
	int error = CALL(&channel->manager->connection, .op = CTL_OP_CM_CREATE, REQUEST(request), REPLY(handle));
	if (!error && !(id = hca_new_id(channel, handle, context, ps)))
		error = ENOMEM;
	hca_unlock(channel->manager);
	if (error && !given)
		rdma_destroy_event_channel(rdma);
	if (!error) {
		id->synchronous = !given;
		*made = &id->rdma;
	}
	return hca_minus(error);
}

static void drop_event(struct id *id)
{
	if (id->rdma.event)
		rdma_ack_cm_event(id->rdma.event);
	id->rdma.event = NULL;
}

void hca_await_events(struct manager *m, const char *verb, const unsigned *events)
{
	pthread_mutex_lock(&m->mutex);
	hca_await_acknowledgements(&m->connection, verb, events, &m->acknowledged, &m->mutex);
	pthread_mutex_unlock(&m->mutex);
}

int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	struct id *id = id_of(rdma);
	struct manager *m = id->manager;
	hca_lock(m);
	int error = hca_forget_id(id, __func__);
	hca_unlock(m);
	if (error)
		return hca_minus(error);
	drop_event(id);
	hca_await_events(m, __func__, &id->events);
	hca_leave_groups(id);
	if (id->synchronous)
		rdma_destroy_event_channel(rdma->channel);
	free(id);
	return 0;
}

static int move(struct id *id, struct channel *to)
{
	struct manager *m = id->manager;
	struct ctl_cm_migrate request = {.id = id->handle, .queue = to->handle};
	struct ctl_cm_level level;
	if (to->manager != m)
		return hca_refuse(NULL, "rdma_migrate_id", ENODEV, "the identifier or the channel is from before a fork, or of a daemon that has gone");
	hca_lock(m);
	int error = hca_call(&m->connection, &(struct call){"rdma_migrate_id", CTL_OP_CM_MIGRATE, REQUEST(request), REPLY(level)});
	if (!error) {
		hca_lower(channel_of(id->rdma.channel), level);
		hca_delist(id);
		hca_enlist(to, id);
		id->old_events = id->events;
	}
	hca_unlock(m);
	return error;
}

int rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *given)
{
	struct id *id = id_of(rdma);
	if (!given && id->synchronous)
		return CM_REFUSE(id, EINVAL, "the identifier is synchronous already");
	struct rdma_event_channel *from = rdma->channel, *to = given ? given : rdma_create_event_channel();
	if (!to)
		return -1;
	int error = move(id, channel_of(to));
	if (error) {
		if (!given)
			rdma_destroy_event_channel(to);
		return hca_minus(error);
	}
	if (id->synchronous) {
		drop_event(id);
		rdma_destroy_event_channel(from);
	}
	id->synchronous = !given;
	// So that no thread still handles an event from the old channel. Events from the new one do not hold this up.
	hca_await_events(id->manager, __func__, &id->old_events);
	return 0;
}
