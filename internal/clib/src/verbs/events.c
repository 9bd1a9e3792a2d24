// Asynchronous events.
#include <unistd.h>

#include "objects.h"

// resolve reports whether an event's object still exists.
static bool resolve(struct context *c, const struct ctl_event *from, struct ibv_async_event *event)
{
	struct entry *e;
	*event = (struct ibv_async_event){.event_type = from->type};
	switch (from->type) {
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
		event->element.port_num = (int)from->object;
		return true;
	case IBV_EVENT_DEVICE_FATAL:
		return true;
	case IBV_EVENT_CQ_ERR:
		if ((e = hca_find(&c->cqs, from->object)))
			event->element.cq = &container_of(e, struct cq, entry)->ibv;
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		if ((e = hca_find(&c->srqs, from->object)))
			event->element.srq = &container_of(e, struct srq, entry)->ibv;
		break;
	default:
		if ((e = hca_find(&c->qps, from->object)))
			event->element.qp = &container_of(e, struct qp, entry)->ibv;
	}
	if (e)
		e->events++;
	return e;
}

static int take_event(struct context *c, struct ibv_async_event *event)
{
	for (bool found = false; !found;) {
		struct ctl_event next;
		uint64_t word;
		bool inherited = c->connection.fd < 0 && !load_acquire(c->closed);
		int error = inherited ? EBADF : hca_read_word(c->verbs.context.async_fd, &word);
		if (error && load_acquire(c->closed))
			return error == ENODEV ? EIO : error;
		if (!error)
			error = hca_call(&c->connection, &(struct call){.op = CTL_OP_NEXT_EVENT, REPLY(next)});
		if (load_acquire(c->closed))
			continue; // its events have gone with it, and this thread sleeps on, as on Linux
		if (error == ENODEV && !__atomic_exchange_n(&c->told_fatal, true, __ATOMIC_RELAXED)) {
			*event = (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL};
			return 0;
		}
		if (error)
			return error;
		pthread_mutex_lock(&c->mutex);
		found = next.pending && resolve(c, &next, event);
		pthread_mutex_unlock(&c->mutex);
	}
	return 0;
}

void hca_release_async_fd(struct context *c)
{
	if (!drop_reference(&c->async_references))
		return;
	NO_CANCELLATION;
	close(c->verbs.context.async_fd);
	hca_end_lingering(NULL);
	hca_release_context(c);
}

static void leave(void *c) { hca_release_async_fd(c); }

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct context *c = context_of(context);
	int error;
	add_reference(&c->async_references);
	pthread_cleanup_push(leave, c);
	error = take_event(c, event);
	pthread_cleanup_pop(true);
	return hca_minus(error);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		hca_acknowledge(context_of(event->element.cq->context), __func__, &cq_of(event->element.cq)->entry, 1);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		hca_acknowledge(context_of(event->element.srq->context), __func__, &srq_of(event->element.srq)->entry, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		hca_acknowledge(context_of(event->element.qp->context), __func__, &qp_of(event->element.qp)->entry, 1);
		break;
	default:
		break;
	}
}
