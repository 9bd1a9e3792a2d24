// Multicast groups. A queue pair is attached when the event of its join is taken.
#include "objects.h"

static const union ibv_gid *gid_of(const struct group *g, union ibv_gid *room)
{
	memcpy(room->raw, g->destination.av.dgid, sizeof room->raw);
	return room;
}

static int join(struct id *id, const char *verb, const struct sockaddr *address, bool send_only, void *context)
{
	struct ctl_cm_address request = {.id = id->handle};
	struct group *g = calloc(1, sizeof *g);
	if (!g)
		return -1;
	int error = hca_pack_address(id, verb, address, &request.addr);
	if (error || (error = hca_call(&id->manager->connection, &(struct call){verb, CTL_OP_CM_GROUP, REQUEST(request), REPLY(g->destination)}))) {
		free(g);
		return hca_minus(error);
	}
	g->address = request.addr;
	g->send_only = send_only;
	g->context = context;
	bool waits = id->synchronous;
	struct manager *m = id->manager;
	hca_lock(m);
	struct ctl_cm_post post = {.id = id->handle, .type = RDMA_CM_EVENT_MULTICAST_JOIN, .tag = g->tag = ++id->joins};
	if ((error = hca_call(&m->connection, &(struct call){verb, CTL_OP_CM_POST, REQUEST(post)}))) {
		free(g);
	} else {
		g->next = id->groups;
		id->groups = g;
	}
	hca_unlock(m);
	return error || !waits ? hca_minus(error) : hca_complete(id);
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context) { return join(id_of(id), __func__, addr, false, context); }

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	uint32_t flags = attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS ? attr->join_flags : RDMA_MC_JOIN_FLAG_FULLMEMBER;
	if (!(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) || attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED || flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return CM_REFUSE(id_of(id), EINVAL, "comp_mask must name the address, and nothing unknown");
	return join(id_of(id), __func__, attr->addr, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

struct group *hca_announce_group(struct id *id, uint32_t tag, struct rdma_cm_event *event)
{
	union ibv_gid gid;
	struct group *g = id->groups;
	while (g && g->tag != tag)
		g = g->next;
	if (!g)
		return NULL;
	g->events++;
	event->param.ud = (struct rdma_ud_param){
		.private_data = g->context, .ah_attr = hca_unpack_av(&g->destination.av), .qp_num = g->destination.qpn, .qkey = g->destination.qkey,
	};
	if (id->rdma.qp && !g->send_only) {
		event->status = -ibv_attach_mcast(id->rdma.qp, gid_of(g, &gid), g->destination.av.dlid);
		g->attached = !event->status;
	}
	if (event->status)
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
	return g;
}

static void detach(struct id *id, struct group *g)
{
	union ibv_gid gid;
	if (g->attached && id->rdma.qp)
		ibv_detach_mcast(id->rdma.qp, gid_of(g, &gid), g->destination.av.dlid);
	g->attached = false;
}

int rdma_leave_multicast(struct rdma_cm_id *rdma, struct sockaddr *addr)
{
	struct id *id = id_of(rdma);
	struct ctl_addr address;
	int error = hca_pack_address(id, __func__, addr, &address);
	if (error)
		return hca_minus(error);
	hca_lock(id->manager);
	struct group **link = &id->groups, *g;
	while ((g = *link) && memcmp(g->address.ip, address.ip, sizeof address.ip))
		link = &g->next;
	if (g) {
		*link = g->next;
		hca_retract(id, RDMA_CM_EVENT_MULTICAST_JOIN, g->tag);
	}
	hca_unlock(id->manager);
	if (!g)
		return CM_REFUSE(id, EADDRNOTAVAIL, "the identifier has not joined that group");
	detach(id, g);
	if (id->synchronous && rdma->event) { // a synchronous identifier holds its last event
		rdma_ack_cm_event(rdma->event);
		rdma->event = NULL;
	}
	hca_await_events(id->manager, __func__, &g->events);
	free(g);
	return 0;
}

void hca_detach_groups(struct id *id)
{
	for (struct group *g = id->groups; g; g = g->next)
		detach(id, g);
}

// The program may have destroyed the queue pair by itself, so that is left alone.
void hca_leave_groups(struct id *id)
{
	for (struct group *g; (g = id->groups);) {
		id->groups = g->next;
		free(g);
	}
}
