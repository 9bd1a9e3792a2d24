// The events that a completion channel has moved out of its pipe, which holds only so many and gives up only its oldest.
// They are older than any that are still in the pipe. While there is one, the pipe holds a marker, and so is readable.
// All of this is guarded by the context's mutex.
#include <sys/ioctl.h>

#include "objects.h"

static struct cq *find_cq(struct channel *ch, uint32_t handle)
{
	struct entry *e = hca_find(&context_of(ch->ibv.context)->cqs, handle);
	return e ? container_of(e, struct cq, entry) : NULL;
}

bool hca_backlog_reserve(struct channel *ch, size_t count)
{
	struct backlog *b = &ch->backlog;
	count += b->readers; // each may bring one
	if (b->size - b->end >= count)
		return true;
	size_t size = 2 * (b->waiting + count), kept = 0;
	uint32_t *handles = malloc(size * sizeof *handles);
	if (!handles)
		return false;
	for (size_t i = b->first; i < b->end; i++)
		if (find_cq(ch, b->handles[i]))
			handles[kept++] = b->handles[i];
	free(b->handles);
	b->handles = handles;
	b->size = size;
	b->first = 0;
	b->end = kept;
	return true;
}

void hca_backlog_push(struct channel *ch, uint64_t word)
{
	struct backlog *b = &ch->backlog;
	struct cq *cq = find_cq(ch, word >> 32);
	if (word == RING_CHANNEL_MARKER) {
		b->marked = false;
	} else if (cq) {
		b->handles[b->end++] = cq->entry.handle;
		b->waiting++;
		cq->backlogged++;
		store_release(cq->fired_arming, (uint32_t)word);
	}
}

struct cq *hca_backlog_pop(struct channel *ch)
{
	struct backlog *b = &ch->backlog;
	struct cq *cq = NULL;
	if (!b->waiting)
		return NULL;
	while (!cq)
		cq = find_cq(ch, b->handles[b->first++]);
	cq->backlogged--;
	if (!--b->waiting)
		b->first = b->end = 0;
	return cq;
}

static size_t words_in_pipe(const struct channel *ch)
{
	int bytes = 0;
	ioctl(ch->ibv.fd, FIONREAD, &bytes);
	return bytes / RING_EVENT_SIZE;
}

// move takes at most so many words out of the pipe, and returns how many it has left there. The pipe may be a blocking one,
// so it leaves a word for each thread that may be about to read.
static size_t move(struct channel *ch, size_t most)
{
	NO_CANCELLATION;
	size_t left = words_in_pipe(ch);
	for (uint64_t word; most && left > ch->backlog.readers; most--, left--) {
		if (!hca_backlog_reserve(ch, 1) || hca_read_word(ch->ibv.fd, &word))
			break;
		hca_backlog_push(ch, word);
	}
	return left;
}

void hca_backlog_settle(struct channel *ch)
{
	struct backlog *b = &ch->backlog;
	struct connection *connection = connection_of(ch->ibv.context);
	if (hca_lost(connection)) // the pipe has ended, or is the parent's
		return;
	if (b->must_collect) {
		b->must_collect = move(ch, SIZE_MAX) > 0;
		if (!b->must_collect && !b->readers)
			b->marked = false; // a reader may have been cancelled with the marker in hand
	}
	for (bool more = true; more && b->marked && !b->waiting;)
		more = hca_backlog_reserve(ch, 1) && move(ch, 1) > b->readers;
	if (b->waiting && !b->marked)
		b->marked = !hca_call(connection, &(struct call){.op = CTL_OP_MARK_CHANNEL, REQUEST(ch->handle)});
}

void hca_backlog_drop(struct channel *ch, struct cq *cq)
{
	ch->backlog.waiting -= cq->backlogged;
	ch->backlog.must_collect = true;
	hca_backlog_settle(ch);
}

void hca_backlog_note_arming(struct channel *ch)
{
	struct context *c = context_of(ch->ibv.context);
	// The marker costs a call to the daemon, which a program that reads its events is spared.
	if (__atomic_add_fetch(&ch->backlog.armings, 1, __ATOMIC_RELAXED) % RING_CHANNEL_CHECK_EVERY || words_in_pipe(ch) <= RING_CHANNEL_CHECK_EVERY)
		return;
	pthread_mutex_lock(&c->mutex);
	ch->backlog.must_collect = true;
	hca_backlog_settle(ch);
	pthread_mutex_unlock(&c->mutex);
}
