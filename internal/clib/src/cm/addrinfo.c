// Looking up names.
#include <netdb.h>

#include "objects.h"

static bool copy_address(struct sockaddr **to, socklen_t *to_size, const struct sockaddr *from, socklen_t size)
{
	if (*to || !from || !size)
		return true;
	if ((*to = malloc(size)))
		memcpy(*to, from, *to_size = size);
	return *to != NULL;
}

// look_up returns 0 or the code of getaddrinfo. IPv4 comes first, since a RoCE port has one address.
static int look_up(const char *node, const char *service, struct rdma_addrinfo *info)
{
	bool passive = info->ai_flags & RAI_PASSIVE;
	struct addrinfo *found, *best, hints = {
		.ai_flags = (passive ? AI_PASSIVE : 0) | (info->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = info->ai_family, .ai_socktype = info->ai_port_space == RDMA_PS_TCP ? SOCK_STREAM : SOCK_DGRAM,
	};
	int code = getaddrinfo(node, service, &hints, &found);
	if (code)
		return code;
	for (best = found; best && best->ai_family != AF_INET;)
		best = best->ai_next;
	best = best ? best : found;
	info->ai_family = best->ai_family;
	bool copied = passive ? copy_address(&info->ai_src_addr, &info->ai_src_len, best->ai_addr, best->ai_addrlen)
			      : copy_address(&info->ai_dst_addr, &info->ai_dst_len, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(found);
	return copied ? 0 : EAI_MEMORY;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *given, struct rdma_addrinfo **res)
{
	struct rdma_addrinfo hints = given ? *given : (struct rdma_addrinfo){0};
	if (!node && !service && !hints.ai_src_addr && !hints.ai_dst_addr)
		return hca_minus(EINVAL);
	struct rdma_addrinfo *info = calloc(1, sizeof *info);
	if (!info)
		return -1;
	bool datagrams = hints.ai_qp_type == IBV_QPT_UD || hints.ai_port_space == RDMA_PS_UDP || hints.ai_port_space == RDMA_PS_IPOIB;
	*info = (struct rdma_addrinfo){
		.ai_flags = hints.ai_flags, .ai_family = hints.ai_family == AF_INET || hints.ai_family == AF_INET6 ? hints.ai_family : AF_UNSPEC,
		.ai_qp_type = hints.ai_qp_type ? hints.ai_qp_type : datagrams ? IBV_QPT_UD : IBV_QPT_RC,
		.ai_port_space = hints.ai_port_space ? hints.ai_port_space : datagrams ? RDMA_PS_UDP : RDMA_PS_TCP,
	};
	int code = node || service ? look_up(node, service, info) : 0;
	if (!code && (!copy_address(&info->ai_src_addr, &info->ai_src_len, hints.ai_src_addr, hints.ai_src_len) ||
		      !copy_address(&info->ai_dst_addr, &info->ai_dst_len, hints.ai_dst_addr, hints.ai_dst_len)))
		code = EAI_MEMORY;
	if (code) {
		rdma_freeaddrinfo(info);
		return code;
	}
	if (!info->ai_family && (info->ai_src_addr || info->ai_dst_addr))
		info->ai_family = (info->ai_src_addr ? info->ai_src_addr : info->ai_dst_addr)->sa_family;
	*res = info;
	return 0;
}

void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	for (struct rdma_addrinfo *next; res; res = next) {
		next = res->ai_next;
		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res->ai_src_canonname);
		free(res->ai_dst_canonname);
		free(res->ai_route);
		free(res->ai_connect);
		free(res);
	}
}
