// Asynchronous events.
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
	return e && ++e->events;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct context *c = context_of(context);
	for (bool found = false; !found;) {
		struct ctl_event next;
		uint64_t word;
		int error = c->connection.fd < 0 ? EBADF : hca_read_word(context->async_fd, &word);
		if (!error)
			error = hca_call(&c->connection, &(struct call){.op = CTL_OP_NEXT_EVENT, REPLY(next)});
		if (error == ENODEV && !__atomic_exchange_n(&c->told_fatal, true, __ATOMIC_RELAXED)) {
			*event = (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL};
			return 0;
		}
		if (error)
			return hca_minus(error);
		pthread_mutex_lock(&c->mutex);
		found = next.pending && resolve(c, &next, event);
		pthread_mutex_unlock(&c->mutex);
	}
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		ibv_ack_cq_events(event->element.cq, 1);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		hca_acknowledge(context_of(event->element.srq->context), &srq_of(event->element.srq)->entry, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		hca_acknowledge(context_of(event->element.qp->context), &qp_of(event->element.qp)->entry, 1);
		break;
	default:
		break;
	}
}
