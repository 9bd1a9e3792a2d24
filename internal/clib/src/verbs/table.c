// Objects by handle.
#include "objects.h"

enum { FIRST_SIZE = 8 };

// The daemon counts its handles up, so their low bits spread them well.
static struct entry **bucket(const struct table *t, uint32_t handle) { return &t->buckets[handle & (t->size - 1)]; }

bool hca_reserve(struct table *t)
{
	if (t->count < t->size)
		return true;
	struct table grown = {.size = t->size ? 2 * t->size : FIRST_SIZE};
	if (!(grown.buckets = calloc(grown.size, sizeof *grown.buckets)))
		return t->size > 0; // longer chains serve too
	for (size_t i = 0; i < t->size; i++)
		for (struct entry *e = t->buckets[i], *next; e; e = next) {
			next = e->next;
			hca_insert(&grown, e, e->handle);
		}
	free(t->buckets);
	*t = grown;
	return true;
}

void hca_insert(struct table *t, struct entry *e, uint32_t handle)
{
	e->handle = handle;
	e->next = *bucket(t, handle);
	*bucket(t, handle) = e;
	t->count++;
}

void hca_remove(struct table *t, struct entry *e)
{
	for (struct entry **link = t->size ? bucket(t, e->handle) : NULL; link && *link; link = &(*link)->next)
		if (*link == e) {
			*link = e->next;
			t->count--;
			return;
		}
}

struct entry *hca_find(const struct table *t, uint32_t handle)
{
	struct entry *e = t->size ? *bucket(t, handle) : NULL;
	while (e && e->handle != handle)
		e = e->next;
	return e;
}

int hca_enlist(struct context *c, struct table *t, struct entry *e, uint32_t handle)
{
	pthread_mutex_lock(&c->mutex);
	bool room = hca_reserve(t);
	if (room)
		hca_insert(t, e, handle);
	pthread_mutex_unlock(&c->mutex);
	return room ? 0 : ENOMEM;
}

void hca_delist(struct context *c, const char *verb, struct table *t, struct entry *e)
{
	pthread_mutex_lock(&c->mutex);
	hca_remove(t, e);
	hca_await_acknowledgements(&c->connection, verb, &e->events, &c->acknowledged, &c->mutex);
	pthread_mutex_unlock(&c->mutex);
}

// Linux compares the two totals only as it destroys the object, so an acknowledgement may come before its event.
void hca_acknowledge(struct context *c, const char *verb, struct entry *e, unsigned events)
{
	pthread_mutex_lock(&c->mutex);
	int surplus = (int)(events - e->events);
	e->events -= events;
	pthread_cond_broadcast(&c->acknowledged);
	pthread_mutex_unlock(&c->mutex);
	if (events && surplus > 0) {
		int saved = errno;
		hca_refuse(&c->connection, verb, EINVAL, "too many events are acknowledged: %d more than were taken for this object; "
			   "on Linux, destroying it would then wait for ever; acknowledge each event once", surplus);
		errno = saved;
	}
}
