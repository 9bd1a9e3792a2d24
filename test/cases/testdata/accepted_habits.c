// What Linux and common adapters all accept, though the standard does not ask them to.
#include "common.h"

static void region_flags_on_a_qp(struct ibv_pd *pd)
{
	unsigned flags[] = {IBV_ACCESS_MW_BIND, IBV_ACCESS_ZERO_BASED, IBV_ACCESS_ON_DEMAND, IBV_ACCESS_HUGETLB, IBV_ACCESS_RELAXED_ORDERING};
	for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
		struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL | flags[i]};
		int error = ibv_modify_qp(new_qp(pd, NULL, NULL), &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
		EXPECT(!error, "%#x in qp_access_flags gives %s", flags[i], strerror(error));
	}
}

static void inline_data_unasked(struct pair p)
{
	struct ibv_qp_init_attr init = {.send_cq = p.a->send_cq, .recv_cq = p.a->send_cq, .cap = {4, 4, 2, 1, 0}, .qp_type = IBV_QPT_RC};
	struct ibv_qp *qp = MUST(ibv_create_qp(p.pd, &init));
	struct ibv_mr *target = MUST(ibv_reg_mr(p.pd, pages(1), PAGE, ALL));
	uint32_t room = init.cap.max_inline_data;
	EXPECT(room >= 32, "with two SGEs, max_inline_data is %u", room);
	join(qp, new_qp(p.pd, NULL, NULL));
	memset(p.page, 'x', PAGE);
	ZERO(post(qp, IBV_WR_RDMA_WRITE, p.mr, room, target, IBV_SEND_INLINE));
	ZERO(completion(qp->send_cq, PATIENCE));
	EXPECT(strlen(target->addr) == room, "%zu of %u B arrived", strlen(target->addr), room);
	EXPECT(post(qp, IBV_WR_RDMA_WRITE, p.mr, room + 1, target, IBV_SEND_INLINE), "more than max_inline_data is accepted");
}

static void bare_tag_in_a_bind(struct pair p)
{
	struct ibv_mr *target = MUST(ibv_reg_mr(p.pd, pages(1), PAGE, ALL | IBV_ACCESS_MW_BIND));
	struct ibv_mw *mw = MUST(ibv_alloc_mw(p.pd, IBV_MW_TYPE_2));
	struct ibv_mr window = {.addr = target->addr, .rkey = ibv_inc_rkey(mw->rkey)};
	struct ibv_send_wr *bad, bind = {
		.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = {mw, window.rkey & 0xff, {target, (uintptr_t)target->addr, PAGE, IBV_ACCESS_REMOTE_WRITE}},
	};
	ZERO(ibv_post_send(p.b, &bind, &bad));
	ZERO(completion(p.b->send_cq, PATIENCE));
	ZERO(run(p.a, IBV_WR_RDMA_WRITE, p.mr, 8, &window));
}

static void privileged_qkey(struct pair p)
{
	struct ibv_qp_init_attr init = {.send_cq = p.a->send_cq, .recv_cq = p.a->send_cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_UD};
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 0x80010000};
	int error = ibv_modify_qp(MUST(ibv_create_qp(p.pd, &init)), &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	EXPECT(error == (geteuid() ? EPERM : 0), "for user %d, a privileged Q_Key gives %s", geteuid(), strerror(error));
}

static void atomic_with_a_bad_lkey(struct pair p)
{
	struct ibv_mr *target = MUST(ibv_reg_mr(p.pd, pages(1), PAGE, ALL));
	struct ibv_mr result = {.addr = p.page, .lkey = ~p.mr->lkey};
	int status = run(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, &result, 8, target);
	uint64_t word = *(uint64_t *)target->addr;
	EXPECT(status == IBV_WC_LOC_PROT_ERR && word == 1, "an atomic with a bad lkey gives %s, and the word is %lu", said(status), word);
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	region_flags_on_a_qp(p.pd);
	inline_data_unasked(p);
	bare_tag_in_a_bind(p);
	privileged_qkey(p);
	atomic_with_a_bad_lkey(p);
	PASS("all are accepted");
}
