// Ports, and their tables of GIDs and P_Keys.
#include <endian.h>

#include "objects.h"

static int query(struct ibv_context *context, uint32_t port, struct ctl_port *about)
{
	struct ctl_index index = {port};
	return hca_call(connection_of(context), &(struct call){"ibv_query_port", CTL_OP_QUERY_PORT, REQUEST(index), REPLY(*about)});
}

bool hca_is_roce(struct ibv_context *context, uint8_t port)
{
	struct ctl_port about;
	return !query(context, port, &about) && about.link_layer == IBV_LINK_LAYER_ETHERNET;
}

int hca_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size)
{
	enum { PHYSICAL_DISABLED = 3, PHYSICAL_UP = 5, MANAGER_LID = 1 };
	struct ctl_port p;
	int error = query(context, port, &p);
	if (error)
		return error;
	bool roce = p.link_layer == IBV_LINK_LAYER_ETHERNET;
	struct ibv_port_attr all = {
		.state = p.state, .max_mtu = p.max_mtu, .active_mtu = p.active_mtu, .gid_tbl_len = p.gid_table_len, .pkey_tbl_len = p.pkey_table_len,
		.port_cap_flags = IBV_PORT_CM_SUP | (roce ? IBV_PORT_IP_BASED_GIDS : 0), .max_msg_sz = p.max_msg_size,
		.bad_pkey_cntr = p.bad_pkeys, .qkey_viol_cntr = p.qkey_violations, .lid = p.lid, .sm_lid = roce ? 0 : MANAGER_LID,
		.max_vl_num = p.link.lanes, .active_width = p.link.width, .active_speed = p.link.speed,
		.phys_state = p.state == IBV_PORT_ACTIVE ? PHYSICAL_UP : PHYSICAL_DISABLED,
		.link_layer = p.link_layer, .flags = roce ? IBV_QPF_GRH_REQUIRED : 0,
	};
	memset(attr, 0, size);
	memcpy(attr, &all, size < sizeof all ? size : sizeof all);
	return 0;
}

// This symbol is for programs that were built when the struct ended with its flags.
int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
	return hca_query_port(context, port_num, (struct ibv_port_attr *)port_attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	struct ctl_table_index entry = {port_num, index};
	return hca_minus(CALL(connection_of(context), .op = CTL_OP_QUERY_GID, REQUEST(entry), REPLY(*gid)));
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index, struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ctl_port p;
	struct ctl_table_index place = {port_num, gid_index};
	if (flags || entry_size < sizeof *entry)
		return REFUSE(connection_of(context), EINVAL, "flags must be 0");
	int error = query(context, port_num, &p);
	if (error || (error = CALL(connection_of(context), .op = CTL_OP_QUERY_GID, REQUEST(place), REPLY(entry->gid))))
		return error;
	entry->gid_index = gid_index;
	entry->port_num = port_num;
	entry->gid_type = p.link_layer == IBV_LINK_LAYER_ETHERNET ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
	entry->ndev_ifindex = p.interface;
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries, uint32_t flags, size_t entry_size)
{
	size_t count = 0;
	for (uint32_t port = 1; port <= context_of(context)->info.ports; port++) {
		struct ctl_port p;
		int error = query(context, port, &p);
		for (uint32_t i = 0; !error && i < p.gid_table_len; i++, count++)
			error = count == max_entries ? REFUSE(connection_of(context), EINVAL, "there are more than %zu GIDs", max_entries)
						     : _ibv_query_gid_ex(context, port, i, (void *)((char *)entries + count * entry_size), flags, entry_size);
		if (error)
			return -error;
	}
	return (ssize_t)count;
}

// This one is private to rdma-core, whose tools need it.
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type)
{
	enum { IB_OR_ROCE_V1, ROCE_V2 };
	struct ibv_gid_entry entry;
	int error = _ibv_query_gid_ex(context, port_num, index, &entry, 0, sizeof entry);
	if (!error)
		*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? ROCE_V2 : IB_OR_ROCE_V1;
	return hca_minus(error);
}

static int query_pkey(struct ibv_context *context, const char *verb, uint8_t port, int index, __be16 *pkey)
{
	struct ctl_table_index entry = {port, index};
	uint16_t key;
	int error = hca_call(connection_of(context), &(struct call){verb, CTL_OP_QUERY_PKEY, REQUEST(entry), REPLY(key)});
	if (!error)
		*pkey = htobe16(key);
	return hca_minus(error);
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	return query_pkey(context, __func__, port_num, index, pkey);
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	__be16 there;
	for (int index = 0; query_pkey(context, NULL, port_num, index, &there) == 0; index++)
		if (there == pkey)
			return index;
	return -1;
}
