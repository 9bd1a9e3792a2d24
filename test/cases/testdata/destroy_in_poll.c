// A handler makes other calls between ibv_start_poll and ibv_end_poll, and so does another thread.
#include "events.h"

static struct ibv_cq_ex *new_cq(struct ibv_context *context, uint32_t flags)
{
	return MUST(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 256, .comp_mask = flags ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0, .flags = flags}));
}

static void *arm(void *cq) { return (void *)(intptr_t)ibv_req_notify_cq(cq, 0); }

static void calls_in_a_batch(struct pair p, uint32_t flags)
{
	struct ibv_cq_ex *ex = new_cq(p.pd->context, flags);
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);
	struct ibv_qp *a = new_qp(p.pd, cq, NULL);
	pthread_t thread;
	void *error;
	join(a, new_qp(p.pd, NULL, NULL));
	ZERO(post(a, IBV_WR_RDMA_WRITE, p.mr, 8, p.mr, 0) || post(a, IBV_WR_RDMA_WRITE, p.mr, 8, p.mr, 0));
	while (ibv_start_poll(ex, &(struct ibv_poll_cq_attr){0}) == ENOENT)
		;
	doing = "a call inside a polling batch";
	MUST(!arm(cq));
	ZERO(pthread_create(&thread, NULL, arm, cq) || pthread_join(thread, &error) || error);
	struct ibv_qp *other = new_qp(p.pd, cq, NULL);
	set_state(other, IBV_QPS_RESET);
	ZERO(ibv_destroy_qp(other) || ibv_destroy_qp(a));
	MUST(ex->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(ex) == IBV_WC_RDMA_WRITE);
	ibv_next_poll(ex); // devices differ in whether its other completion remains
	ibv_end_poll(ex);
	ZERO(ibv_destroy_cq(cq));
}

static void reset_in_a_posting_batch(struct pair p)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = p.a->send_cq, .recv_cq = p.a->send_cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC, .pd = p.pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *qp = MUST(ibv_create_qp_ex(p.pd->context, &init));
	join(qp, new_qp(p.pd, NULL, NULL));
	ibv_wr_start(ibv_qp_to_qp_ex(qp));
	doing = "a reset inside a posting batch";
	set_state(qp, IBV_QPS_RESET);
	ibv_wr_abort(ibv_qp_to_qp_ex(qp));
	set_state(qp, IBV_QPS_RESET);
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	calls_in_a_batch(p, 0);
	if (emulated()) // Soft-RoCE has no single-threaded queues
		calls_in_a_batch(p, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	reset_in_a_posting_batch(p);
	PASS("calls return inside a batch");
}
