// Communication identifiers.
#include <search.h>

#include "objects.h"

static int compare_handles(const void *a, const void *b)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
	return (x > y) - (x < y);
}

struct id *hca_find_id(struct manager *m, uint32_t handle)
{
	struct id **found = tfind(&handle, &m->ids, compare_handles);
	return found ? *found : NULL;
}

struct id *hca_new_id(struct channel *channel, uint32_t handle, void *context, enum rdma_port_space space)
{
	struct manager *m = channel->manager;
	struct id *id = calloc(1, sizeof *id);
	if (id) {
		*id = (struct id){
			.handle = handle, .manager = m,
			.rdma = {.channel = &channel->rdma, .context = context, .ps = space, .qp_type = space == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD},
		};
		pthread_mutex_lock(&m->mutex);
		if (!tsearch(id, &m->ids, compare_handles)) {
			free(id);
			id = NULL;
		}
		pthread_mutex_unlock(&m->mutex);
	}
	if (!id)
		hca_destroy(&m->connection, __func__, CTL_OP_CM_DESTROY, handle);
	return id;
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
	struct ctl_cm_create request = {.device = CTL_ANY_DEVICE, .space = ps == RDMA_PS_IPOIB ? RDMA_PS_UDP : ps, .queue = channel->handle};
	uint32_t handle;
	struct id *id = NULL;
	int error = CALL(&channel->manager->connection, .op = CTL_OP_CM_CREATE, REQUEST(request), REPLY(handle));
	if (!error && !(id = hca_new_id(channel, handle, context, ps)))
		error = ENOMEM;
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

static void await_acknowledgements(struct id *id, const char *verb)
{
	struct manager *m = id->manager;
	hca_await_acknowledgements(&m->connection, verb, &id->events, &m->acknowledged, &m->mutex);
}

int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	struct id *id = id_of(rdma);
	struct manager *m = id->manager;
	int error = hca_destroy(&m->connection, __func__, CTL_OP_CM_DESTROY, id->handle);
	if (error)
		return hca_minus(error);
	drop_event(id);
	pthread_mutex_lock(&m->mutex);
	tdelete(id, &m->ids, compare_handles);
	await_acknowledgements(id, __func__);
	pthread_mutex_unlock(&m->mutex);
	hca_leave_groups(id);
	if (id->synchronous)
		rdma_destroy_event_channel(rdma->channel);
	free(id);
	return 0;
}

int rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *given)
{
	struct id *id = id_of(rdma);
	if (!given && id->synchronous)
		return CM_REFUSE(id, EINVAL, "the identifier is synchronous already");
	struct rdma_event_channel *to = given ? given : rdma_create_event_channel();
	if (!to)
		return -1;
	struct ctl_cm_migrate request = {.id = id->handle, .queue = channel_of(to)->handle};
	int error = CM_CALL(id, .op = CTL_OP_CM_MIGRATE, REQUEST(request));
	if (error) {
		if (!given)
			rdma_destroy_event_channel(to);
		return hca_minus(error);
	}
	if (id->synchronous) {
		drop_event(id);
		rdma_destroy_event_channel(rdma->channel);
	}
	rdma->channel = to;
	id->synchronous = !given;
	return 0;
}

int rdma_set_option(struct rdma_cm_id *rdma, int level, int optname, void *optval, size_t optlen)
{
	struct id *id = id_of(rdma);
	bool is_byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;
	if (level != RDMA_OPTION_ID || optname < 0 || optname > RDMA_OPTION_ID_ACK_TIMEOUT)
		return CM_REFUSE(id, EOPNOTSUPP, "option %d at level %d is not supported", optname, level);
	if (!optval || optlen != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return CM_REFUSE(id, EINVAL, "option %d takes %s", optname, is_byte ? "a uint8_t" : "an int");
	switch (optname) {
	case RDMA_OPTION_ID_TOS:
		id->tos = *(uint8_t *)optval;
		break;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		id->ack_timeout = *(uint8_t *)optval;
		break;
	case RDMA_OPTION_ID_AFONLY:
		return *(int *)optval ? CM_REFUSE(id, EOPNOTSUPP, "a listener at :: always takes IPv4 too") : 0;
	default: // a port is free as soon as its identifier has been destroyed
		break;
	}
	return 0;
}
