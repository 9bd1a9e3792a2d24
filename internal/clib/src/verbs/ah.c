// Address handles.
#include <endian.h>

#include "objects.h"

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ctl_create_ah request = {.av = hca_pack_av(attr), .pd = pd->handle};
	struct ibv_ah *ah = calloc(1, sizeof *ah);
	if (!ah)
		return NULL;
	*ah = (struct ibv_ah){.context = pd->context, .pd = pd};
	int error = CALL(connection_of(pd->context), .op = CTL_OP_CREATE_AH, REQUEST(request), REPLY(ah->handle));
	if (error) {
		free(ah);
		return hca_null(error);
	}
	return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	int error = hca_destroy(connection_of(ah->context), __func__, CTL_OP_DESTROY_AH, ah->handle);
	if (!error)
		free(ah);
	return error;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc, struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	struct ctl_reply_path request = {.port = port_num, .slid = wc->slid, .sl = wc->sl, .has_grh = (wc->wc_flags & IBV_WC_GRH) != 0};
	struct ctl_av av;
	if (request.has_grh)
		memcpy(request.grh, grh, sizeof request.grh);
	int error = CALL(connection_of(context), .op = CTL_OP_REPLY_PATH, REQUEST(request), REPLY(av));
	if (!error)
		*ah_attr = hca_unpack_av(&av);
	return hca_minus(error);
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;
	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}
