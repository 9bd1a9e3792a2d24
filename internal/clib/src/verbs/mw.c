// Memory windows. The handle of one is the key that it was made with.
#include "objects.h"

struct ibv_mw *hca_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ctl_alloc_mw request = {.pd = pd->handle, .type = (unsigned)type > UINT8_MAX ? 0 : type};
	struct ibv_mw *mw = calloc(1, sizeof *mw);
	if (!mw)
		return NULL;
	*mw = (struct ibv_mw){.context = pd->context, .pd = pd, .type = type};
	int error = hca_call(connection_of(pd->context), &(struct call){"ibv_alloc_mw", CTL_OP_ALLOC_MW, REQUEST(request), REPLY(mw->handle)});
	if (error) {
		free(mw);
		return hca_null(error);
	}
	mw->rkey = mw->handle;
	return mw;
}

int hca_bind_mw(struct ibv_qp *ibv, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct qp *qp = qp_of(ibv);
	uint32_t key = ibv_inc_rkey(mw->rkey);
	hca_begin_posts(qp);
	hca_draft(qp, bind->wr_id, IBV_WR_BIND_MW, bind->send_flags);
	hca_draft_bind(qp, mw, key, &bind->bind_info);
	int error = hca_end_posts(qp, !qp->failure);
	if (!error)
		mw->rkey = key;
	return error;
}

int hca_dealloc_mw(struct ibv_mw *mw)
{
	int error = hca_destroy(connection_of(mw->context), "ibv_dealloc_mw", CTL_OP_DEALLOC_MW, mw->handle);
	if (!error)
		free(mw);
	return error;
}
