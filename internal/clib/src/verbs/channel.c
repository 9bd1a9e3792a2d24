// Completion channels.
#include <unistd.h>

#include "objects.h"

struct channel {
	struct ibv_comp_channel ibv;
	uint32_t handle;
};

uint32_t hca_channel_handle(struct ibv_comp_channel *channel) { return container_of(channel, struct channel, ibv)->handle; }

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = calloc(1, sizeof *channel);
	int ends[2];
	if (!channel)
		return NULL;
	int error = CALL(connection_of(context), .op = CTL_OP_CREATE_CHANNEL, REPLY(channel->handle), .fds = ends, .fd_count = 2);
	if (error) {
		if (channel->handle) // only its descriptors were lost
			hca_destroy(connection_of(context), __func__, CTL_OP_DESTROY_CHANNEL, channel->handle);
		free(channel);
		return hca_null(error);
	}
	close(ends[1]); // so that the pipe ends with the daemon
	hca_make_blocking(ends[0]);
	channel->ibv = (struct ibv_comp_channel){.context = context, .fd = ends[0]};
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	int error = hca_destroy(connection_of(channel->context), __func__, CTL_OP_DESTROY_CHANNEL, hca_channel_handle(channel));
	if (!error) {
		close(channel->fd);
		free(container_of(channel, struct channel, ibv));
	}
	return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct context *c = context_of(channel->context);
	hca_release_sends(c);
	for (struct entry *fired = NULL; !fired;) { // the queue of an event may have been destroyed since
		uint64_t event;
		int error = c->connection.fd < 0 ? ENODEV : hca_read_word(channel->fd, &event);
		if (error)
			return hca_minus(error == ENODEV ? REFUSE(NULL, error, "the daemon is gone, or the device is the parent's") : error);
		pthread_mutex_lock(&c->mutex);
		if ((fired = hca_find(&c->cqs, event >> 32))) {
			fired->events++;
			*cq = &container_of(fired, struct cq, entry)->ibv;
			*cq_context = (*cq)->cq_context;
		}
		pthread_mutex_unlock(&c->mutex);
	}
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents) { hca_acknowledge(context_of(cq->context), &cq_of(cq)->entry, nevents); }
