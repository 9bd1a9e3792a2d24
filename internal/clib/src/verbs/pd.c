// Protection domains.
#include "objects.h"

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof *pd);
	if (!pd)
		return NULL;
	pd->context = context;
	int error = CALL(connection_of(context), .op = CTL_OP_ALLOC_PD, REPLY(pd->handle));
	if (error) {
		free(pd);
		return hca_null(error);
	}
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	int error = hca_destroy(connection_of(pd->context), __func__, CTL_OP_DEALLOC_PD, pd->handle);
	if (!error)
		free(pd);
	return error;
}
