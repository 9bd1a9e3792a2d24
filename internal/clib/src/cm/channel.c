// Event channels.
#include <unistd.h>

#include "objects.h"

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct manager *m = hca_manager();
	struct channel *channel = m ? calloc(1, sizeof *channel) : NULL;
	if (!channel)
		return NULL;
	channel->manager = m;
	int error = CALL(&m->connection, .op = CTL_OP_CM_ADD_QUEUE, REPLY(channel->handle), .fds = &channel->rdma.fd, .fd_count = 1);
	if (error) {
		if (channel->handle) // only its descriptor was lost
			hca_destroy(&m->connection, __func__, CTL_OP_CM_REMOVE_QUEUE, channel->handle);
		free(channel);
		return hca_null(error);
	}
	hca_make_blocking(channel->rdma.fd);
	return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	struct channel *channel = channel_of(rdma);
	hca_destroy(&channel->manager->connection, __func__, CTL_OP_CM_REMOVE_QUEUE, channel->handle);
	close(rdma->fd);
	free(channel);
}
