// A completion queue overruns. The shared receives that were consumed still give their slots back.
#include "common.h"

static int fill(struct ibv_srq *srq, struct ibv_mr *mr)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr, 64, mr->lkey};
	struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
	int posted = 0;
	while (!ibv_post_srq_recv(srq, &wr, &bad))
		posted++;
	return posted;
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct ibv_srq *srq = MUST(ibv_create_srq(p.pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}}));
	struct ibv_cq *small = MUST(ibv_create_cq(p.pd->context, 2, NULL, NULL, 0));
	struct ibv_qp *a = new_qp(p.pd, NULL, NULL), *b = new_qp(p.pd, small, srq);
	join(a, b);
	int before = fill(srq, p.mr), delivered = 0;
	for (int i = 0; i < before; i++)
		ZERO(post(a, IBV_WR_SEND, p.mr, 8, NULL, 0));
	MUST(readable(p.pd->context->async_fd, PATIENCE)); // the overrun
	ZERO(ibv_modify_qp(a, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	for (int i = 0; i < before; i++)
		delivered += completion(a->send_cq, PATIENCE) == IBV_WC_SUCCESS;
	ZERO(ibv_destroy_qp(b) || ibv_destroy_cq(small));
	int after = fill(srq, p.mr);
	EXPECT(after >= delivered && after > 2, "%d receives were consumed, and there is room for %d", delivered, after);
	PASS("%d receives were consumed, and there is room for %d", delivered, after);
}
