// Binding and resolving.
#include <endian.h>

#include "objects.h"

enum { IPV4_AT = 12 };

int hca_pack_address(struct id *id, const char *verb, const struct sockaddr *address, struct ctl_addr *packed)
{
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
	if (address && address->sa_family == AF_INET) {
		*packed = (struct ctl_addr){.ip = {[10] = 0xff, 0xff}, .port = be16toh(v4->sin_port), .version = 4};
		memcpy(packed->ip + IPV4_AT, &v4->sin_addr, sizeof v4->sin_addr);
	} else if (address && address->sa_family == AF_INET6) {
		*packed = (struct ctl_addr){.port = be16toh(v6->sin6_port), .version = 6};
		memcpy(packed->ip, &v6->sin6_addr, sizeof v6->sin6_addr);
	} else {
		return hca_refuse(&id->manager->connection, verb, address ? EAFNOSUPPORT : EINVAL, "the address must be AF_INET or AF_INET6");
	}
	return 0;
}

static void unpack_address(const struct ctl_addr *packed, struct sockaddr_storage *address)
{
	struct sockaddr_in *v4 = (struct sockaddr_in *)address;
	struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)address;
	memset(address, 0, sizeof *address);
	if (packed->version == 4) {
		v4->sin_family = AF_INET;
		v4->sin_port = htobe16(packed->port);
		memcpy(&v4->sin_addr, packed->ip + IPV4_AT, sizeof v4->sin_addr);
	} else if (packed->version == 6) {
		v6->sin6_family = AF_INET6;
		v6->sin6_port = htobe16(packed->port);
		memcpy(&v6->sin6_addr, packed->ip, sizeof v6->sin6_addr);
	}
}

int hca_place(struct id *id, const struct ctl_cm_route *route)
{
	enum { EXACTLY = 2, DEFAULT_PKEY = 0xffff, PACKET_LIFE = 16, HOPS = 64 };
	struct rdma_addr *addr = &id->rdma.route.addr;
	unpack_address(&route->local, &addr->src_storage);
	unpack_address(&route->remote, &addr->dst_storage);
	id->bound = true;
	if (!route->port)
		return 0;
	if (!(id->rdma.verbs = hca_shared_device(id->manager, route->device)))
		return errno;
	if (!(id->rdma.pd && id->rdma.pd->context == id->rdma.verbs) && !(id->rdma.pd = hca_shared_pd(id->manager, id->rdma.verbs)))
		return errno;
	id->rdma.port_num = route->port;
	id->path = (struct ibv_sa_path_rec){
		.slid = htobe16(route->local_lid), .dlid = htobe16(route->remote_lid), .pkey = DEFAULT_PKEY, .reversible = 1, .numb_path = 1,
		.hop_limit = route->local_lid ? 0 : HOPS, .traffic_class = id->tos, .mtu_selector = EXACTLY, .mtu = route->mtu,
		.rate_selector = EXACTLY, .rate = IBV_RATE_100_GBPS, .packet_life_time_selector = EXACTLY, .packet_life_time = PACKET_LIFE,
	};
	memcpy(id->path.sgid.raw, route->local_gid, sizeof route->local_gid);
	memcpy(id->path.dgid.raw, route->remote_gid, sizeof route->remote_gid);
	addr->addr.ibaddr = (struct rdma_ib_addr){.sgid = id->path.sgid, .dgid = id->path.dgid, .pkey = DEFAULT_PKEY};
	return 0;
}

// locate makes a call that gives an identifier an address. The lock keeps ADDR_RESOLVED from other threads until the identifier has its device.
static int locate(struct id *id, const char *verb, uint32_t op, const struct ctl_cm_address *request)
{
	struct ctl_cm_route route;
	hca_lock(id->manager);
	int error = hca_call(&id->manager->connection, &(struct call){verb, op, REQUEST(*request), REPLY(route)});
	if (!error) {
		error = hca_place(id, &route);
		if (error)
			hca_retract(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	}
	hca_unlock(id->manager);
	return error;
}

static int bind_to(struct id *id, const char *verb, const struct sockaddr *address)
{
	struct ctl_cm_address request = {.id = id->handle};
	int error = hca_pack_address(id, verb, address, &request.addr);
	return error ? error : locate(id, verb, CTL_OP_CM_BIND, &request);
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr) { return hca_minus(bind_to(id_of(id), __func__, addr)); }

int rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
	struct id *id = id_of(rdma);
	(void)backlog; // a full one only delays a request, and the daemon's is the largest that Linux allows
	int error = id->bound ? 0 : bind_to(id, __func__, (struct sockaddr *)&(struct sockaddr_in){.sin_family = AF_INET});
	return hca_minus(error ? error : CM_CALL(id, .op = CTL_OP_CM_LISTEN, REQUEST(id->handle)));
}

int rdma_resolve_addr(struct rdma_cm_id *rdma, struct sockaddr *src_addr, struct sockaddr *dst_addr, int timeout_ms)
{
	struct id *id = id_of(rdma);
	struct ctl_cm_address request = {.id = id->handle};
	bool waits = id->synchronous;
	(void)timeout_ms; // nothing is sent
	int error = hca_pack_address(id, __func__, dst_addr, &request.addr);
	if (!error && !id->bound && src_addr && src_addr->sa_family)
		error = bind_to(id, __func__, src_addr);
	if (error)
		return hca_minus(error);
	error = locate(id, __func__, CTL_OP_CM_RESOLVE, &request);
	// That there is no way to the peer is an event, and a mistake in the call is not. On Linux a missing route
	// fails the call, unless the identifier is bound to a device.
	bool is_event = error == EHOSTUNREACH || error == ENETDOWN || (error == ENETUNREACH && rdma->verbs);
	if (is_event)
		error = hca_post(id, RDMA_CM_EVENT_ADDR_ERROR, -error);
	return error || !waits ? hca_minus(error) : hca_complete(id);
}

int rdma_resolve_route(struct rdma_cm_id *rdma, int timeout_ms)
{
	struct id *id = id_of(rdma);
	(void)timeout_ms;
	if (!rdma->route.addr.dst_addr.sa_family || id->routed)
		return CM_REFUSE(id, EINVAL, "it comes once, after the event of rdma_resolve_addr");
	id->routed = true;
	rdma->route.path_rec = &id->path;
	rdma->route.num_paths = 1;
	bool waits = id->synchronous;
	int error = hca_post(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	return error || !waits ? hca_minus(error) : hca_complete(id);
}

static __be16 port_of(const struct sockaddr_storage *address)
{
	_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port), "one place for both");
	return ((const struct sockaddr_in *)address)->sin_port;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id) { return port_of(&id->route.addr.src_storage); }
__be16 rdma_get_dst_port(struct rdma_cm_id *id) { return port_of(&id->route.addr.dst_storage); }
