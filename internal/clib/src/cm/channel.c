// Event channels.
#include <search.h>
#include <sys/socket.h>
#include <unistd.h>

#include "objects.h"

struct channel *hca_find_channel(struct manager *m, uint32_t handle)
{
	struct channel **found = tfind(&handle, &m->channels, hca_compare_handles);
	return found ? *found : NULL;
}

void hca_lower(struct channel *channel, struct ctl_cm_level level)
{
	uint64_t word;
	if (level.emptied)
		recv(channel->rdma.fd, &word, sizeof word, MSG_DONTWAIT);
}

void hca_enlist(struct channel *channel, struct id *id)
{
	if ((id->next = channel->ids))
		id->next->link = &id->next;
	id->link = &channel->ids;
	channel->ids = id;
	id->rdma.channel = &channel->rdma;
}

void hca_delist(struct id *id)
{
	if (id->link && (*id->link = id->next))
		id->next->link = id->link;
	id->link = NULL;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct manager *m = hca_manager();
	struct channel *channel = m ? calloc(1, sizeof *channel) : NULL;
	if (!channel)
		return NULL;
	*channel = (struct channel){.manager = m, .rdma.fd = -1};
	hca_lock(m);
	int error = CALL(&m->connection, .op = CTL_OP_CM_ADD_QUEUE, REPLY(channel->handle), .fds = &channel->rdma.fd, .fd_count = 1);
	if (!error && !tsearch(channel, &m->channels, hca_compare_handles))
		error = ENOMEM;
	hca_unlock(m);
	if (error) {
		rdma_destroy_event_channel(&channel->rdma);
		return hca_null(error);
	}
	hca_make_blocking(channel->rdma.fd);
	return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	struct channel *channel = channel_of(rdma);
	struct manager *m = channel->manager;
	hca_lock(m);
	if (channel->handle)
		hca_destroy(&m->connection, __func__, CTL_OP_CM_REMOVE_QUEUE, channel->handle);
	tdelete(channel, &m->channels, hca_compare_handles);
	while (channel->ids)
		hca_delist(channel->ids);
	if (rdma->fd >= 0)
		close(rdma->fd);
	hca_unlock(m);
	free(channel);
}
