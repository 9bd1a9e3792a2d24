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
	pthread_mutex_lock(&id->manager->mutex);
	struct group **link = &id->groups;
	while (*link)
		link = &(*link)->next;
	*link = g;
	pthread_mutex_unlock(&id->manager->mutex);
	error = hca_post(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
	return error ? hca_minus(error) : hca_complete(id);
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context) { return join(id_of(id), __func__, addr, false, context); }

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	uint32_t flags = attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS ? attr->join_flags : RDMA_MC_JOIN_FLAG_FULLMEMBER;
	if (!(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) || attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED || flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return CM_REFUSE(id_of(id), EINVAL, "comp_mask must name the address, and nothing unknown");
	return join(id_of(id), __func__, attr->addr, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

void hca_announce_group(struct id *id, struct rdma_cm_event *event)
{
	union ibv_gid gid;
	pthread_mutex_lock(&id->manager->mutex);
	struct group *g = id->groups;
	while (g && g->announced)
		g = g->next;
	int error = g ? 0 : ECANCELED; // it has been left meanwhile
	if (g) {
		g->announced = true;
		event->param.ud = (struct rdma_ud_param){
			.private_data = g->context, .ah_attr = hca_unpack_av(&g->destination.av), .qp_num = g->destination.qpn, .qkey = g->destination.qkey,
		};
		if (id->rdma.qp && !g->send_only)
			g->attached = !(error = ibv_attach_mcast(id->rdma.qp, gid_of(g, &gid), g->destination.av.dlid));
	}
	pthread_mutex_unlock(&id->manager->mutex);
	if (error) {
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
		event->status = -error;
	}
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
	pthread_mutex_lock(&id->manager->mutex);
	struct group **link = &id->groups, *g;
	while ((g = *link) && memcmp(g->address.ip, address.ip, sizeof address.ip))
		link = &g->next;
	if (g)
		*link = g->next;
	pthread_mutex_unlock(&id->manager->mutex);
	if (!g)
		return CM_REFUSE(id, EADDRNOTAVAIL, "the identifier has not joined that group");
	detach(id, g);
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
