// Removing the completions of a work queue that is reset or destroyed. To get at them, all of the ring's completions move
// to a list, where each work queue chains its own. So each moves once, however many work queues go.
#include "objects.h"

struct held {
	struct ring_completion completion;
	struct work_queue *q;
	struct held *older, *newer, *next_of_queue;
};

// A forked child leaves the parent's queue alone.
static bool is_shared(const struct cq *cq) { return !hca_lost(connection_of(cq->ibv.context)); }

// The daemon counts the held completions when it judges an overrun.
static void publish_count(struct cq *cq)
{
	if (is_shared(cq))
		store_release(cq->shared->held, cq->held_count);
}

static bool hold(struct cq *cq, struct work_queue *q, const struct ring_completion *c)
{
	struct held *h = malloc(sizeof *h);
	if (!h)
		return false;
	*h = (struct held){.completion = *c, .q = q, .older = cq->newest_held};
	*(cq->newest_held ? &cq->newest_held->newer : &cq->oldest_held) = h;
	*(q->oldest_held ? &q->newest_held->next_of_queue : &q->oldest_held) = h;
	cq->newest_held = q->newest_held = h;
	cq->held_count++;
	return true;
}

// hold_all reports false if there was no memory for some, which stay in the ring.
static bool hold_all(struct cq *cq)
{
	const struct ring_completion *c;
	for (; (c = published(cq, cq->next)); cq->next++) {
		struct work_queue *q = hca_queue_of(cq, c);
		if (q && !hold(cq, q, c))
			break;
	}
	store_release(cq->indices->head, cq->next);
	return !c;
}

static struct ring_completion remove_oldest(struct cq *cq, struct work_queue *q)
{
	struct held *h = q->oldest_held;
	struct ring_completion c = h->completion;
	*(h->older ? &h->older->newer : &cq->oldest_held) = h->newer;
	*(h->newer ? &h->newer->older : &cq->newest_held) = h->older;
	q->oldest_held = h->next_of_queue;
	free(h);
	cq->held_count--;
	return c;
}

struct work_queue *hca_take_held(struct cq *cq, struct ring_completion *c)
{
	struct work_queue *q = cq->oldest_held->q;
	*c = remove_oldest(cq, q);
	publish_count(cq);
	return q;
}

void hca_forget(struct cq *cq, struct work_queue *q)
{
	pthread_mutex_lock(&cq->mutex);
	bool all_found = !is_shared(cq) || (hold_all(cq) && !(load_acquire(cq->shared->attention) & RING_OVERRUN));
	while (q->oldest_held) {
		uint64_t position = remove_oldest(cq, q).position;
		publish_count(cq);
		depart(q, position);
	}
	publish_count(cq);
	if (q->srq && !all_found)
		hca_srq_free_claims(q->srq, q->entry.handle);
	hca_remove(&cq->queues, &q->entry);
	pthread_mutex_unlock(&cq->mutex);
}
