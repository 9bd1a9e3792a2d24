// Completion channels.
#include <unistd.h>

#include "objects.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	NO_CANCELLATION;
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
	channel->references = 1;
	add_reference(&context_of(context)->references);
	return &channel->ibv;
}

void hca_release_channel(struct channel *channel)
{
	if (!drop_reference(&channel->references))
		return;
	NO_CANCELLATION;
	close(channel->ibv.fd);
	hca_end_lingering(NULL);
	hca_release_context(context_of(channel->ibv.context));
	free(channel->backlog.handles);
	free(channel);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	NO_CANCELLATION;
	struct context *c = context_of(ibv->context);
	struct channel *channel = channel_of(ibv);
	int writer = hca_pipe_writer(c, channel->handle);
	int error = hca_destroy(&c->connection, __func__, CTL_OP_DESTROY_CHANNEL, channel->handle);
	if (error) {
		if (writer >= 0)
			close(writer);
		return error;
	}
	hca_linger(writer, c); // as on Linux, closing the device does wake a channel's sleepers
	hca_release_channel(channel);
	return 0;
}

static void leave_cancelled(void *argument)
{
	struct channel *channel = argument;
	struct context *c = context_of(channel->ibv.context);
	pthread_mutex_lock(&c->mutex);
	channel->backlog.readers--;
	channel->backlog.must_collect = true;
	hca_backlog_settle(channel);
	pthread_mutex_unlock(&c->mutex);
	hca_release_channel(channel);
}

// Programs end their event threads by cancelling them here.
static int await_word(struct channel *channel, uint64_t *word)
{
	int error;
	pthread_cleanup_push(leave_cancelled, channel);
	error = hca_read_word(channel->ibv.fd, word);
	pthread_cleanup_pop(false);
	return error;
}

// read_event lets go of the context's mutex while it waits.
static int read_event(struct context *c, struct channel *channel)
{
	uint64_t word;
	if (!hca_backlog_reserve(channel, 1))
		return ENOMEM;
	channel->backlog.readers++;
	pthread_mutex_unlock(&c->mutex);
	int error = await_word(channel, &word);
	pthread_mutex_lock(&c->mutex);
	channel->backlog.readers--;
	if (!error)
		hca_backlog_push(channel, word);
	return error;
}

static int take_event(struct context *c, struct channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct cq *fired = NULL;
	int error = 0;
	pthread_mutex_lock(&c->mutex);
	while (!error && !(fired = hca_backlog_pop(channel)))
		error = read_event(c, channel);
	if (fired) {
		fired->entry.events++;
		*cq = &fired->ibv;
		*cq_context = fired->ibv.cq_context;
	}
	hca_backlog_settle(channel);
	pthread_mutex_unlock(&c->mutex);
	return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **cq, void **cq_context)
{
	struct context *c = context_of(ibv->context);
	struct channel *channel = channel_of(ibv);
	pthread_testcancel(); // even if no read is needed
	add_reference(&channel->references);
	hca_release_sends(c);
	int error = c->connection.fd < 0 ? ENODEV : take_event(c, channel, cq, cq_context);
	if (error == ENODEV)
		error = load_acquire(c->closed) ? REFUSE(NULL, EIO, "the device has been closed")
						: REFUSE(NULL, ENODEV, "the daemon is gone, or the device is the parent's");
	hca_release_channel(channel);
	return hca_minus(error);
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents) { hca_acknowledge(context_of(cq->context), __func__, &cq_of(cq)->entry, nevents); }
