// An identifier's options, and the vendor options of enhanced connection establishment (ECE).
#include "objects.h"

int rdma_set_option(struct rdma_cm_id *rdma, int level, int optname, void *optval, size_t optlen)
{
	_Static_assert(CTL_CM_REUSE_ADDR == RDMA_OPTION_ID_REUSEADDR && CTL_CM_AF_ONLY == RDMA_OPTION_ID_AFONLY, "the daemon has the same names");
	struct id *id = id_of(rdma);
	bool is_byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;
	if (level != RDMA_OPTION_ID || optname < 0 || optname > RDMA_OPTION_ID_ACK_TIMEOUT)
		return CM_REFUSE(id, EOPNOTSUPP, "option %d at level %d is not supported", optname, level);
	if (!optval || optlen != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return CM_REFUSE(id, EINVAL, "option %d takes %s", optname, is_byte ? "a uint8_t" : "an int");
	if (is_byte) {
		*(optname == RDMA_OPTION_ID_TOS ? &id->tos : &id->ack_timeout) = *(uint8_t *)optval;
		return 0;
	}
	struct ctl_cm_option request = {.id = id->handle, .name = optname, .on = *(int *)optval != 0};
	return hca_minus(CM_CALL(id, .op = CTL_OP_CM_SET_OPTION, REQUEST(request)));
}

// ECE options only pass through to the peer's program, so they need no support from the device.

int rdma_set_local_ece(struct rdma_cm_id *rdma, struct ibv_ece *ece)
{
	if (!rdma)
		return hca_minus(EINVAL);
	if (rdma->qp || !ece || !ece->vendor_id || ece->comp_mask)
		return CM_REFUSE(id_of(rdma), EINVAL, "it needs a vendor_id, a comp_mask of 0, and an identifier that has no queue pair of its own");
	id_of(rdma)->local_ece = *ece;
	return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *rdma, struct ibv_ece *ece)
{
	if (!rdma || !ece)
		return hca_minus(EINVAL);
	if (rdma->qp)
		return CM_REFUSE(id_of(rdma), EINVAL, "it is only for an identifier that has no queue pair of its own");
	*ece = id_of(rdma)->remote_ece;
	return 0;
}
