// Makes the one mistake that its argument names, or none. Status 3 means that its data was wrong.
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(2)))

enum { DEPTH = 4, SIZE = 64 };

static const char *mistake;
static char out[SIZE], in[SIZE];

static int makes(const char *name) { return strcmp(mistake, name) == 0; }

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	MUST(!ibv_query_port(qp->context, 1, &port));
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .ah_attr = {.dlid = port.lid, .port_num = 1}, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num, .timeout = 20, .retry_cnt = 7, .rnr_retry = 7,
	};
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void receive(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_recv_wr wr = {.wr_id = 5, .sg_list = &(struct ibv_sge){(uintptr_t)in, SIZE, mr->lkey}, .num_sge = 1}, *bad;
	MUST(!ibv_post_recv(qp, &wr, &bad));
}

// exchange sends a message, and returns whether it arrived well. A receive is posted before and after.
static int exchange(struct ibv_qp *qp, struct ibv_mr *source, struct ibv_mr *sink)
{
	struct ibv_send_wr wr = {.wr_id = 7, .opcode = IBV_WR_SEND, .sg_list = &(struct ibv_sge){(uintptr_t)out, SIZE, source->lkey}, .num_sge = 1}, *bad;
	int good = 1;
	memset(out, 'm', SIZE);
	MUST(!ibv_post_send(qp, &wr, &bad));
	if (makes("reuse"))
		out[SIZE - 1] = 0;
	for (int left = 2; left;) {
		struct ibv_wc wc;
		if (ibv_poll_cq(qp->send_cq, 1, &wc)) {
			MUST(wc.status == IBV_WC_SUCCESS);
			good &= !makes("length") || wc.byte_len <= SIZE;
			left--;
		}
	}
	char first = in[0];
	receive(qp, sink);
	return good && (makes("repost") ? in[0] : first) == 'm';
}

int main(int argc, char **argv)
{
	mistake = argc > 1 ? argv[1] : "";
	struct ibv_device **list = ibv_get_device_list(NULL);
	MUST(list && list[0]);
	struct ibv_context *context = ibv_open_device(list[0]);
	MUST(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, makes("shallow") ? DEPTH : 2 * DEPTH, NULL, NULL, 0);
	MUST(pd && cq);
	struct ibv_mr *source = ibv_reg_mr(pd, out, SIZE, 0), *sink = ibv_reg_mr(pd, in, SIZE, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	});
	MUST(source && sink && qp);
	connect_to_itself(qp);
	receive(qp, sink);
	int good = 1;
	for (int round = 0; round < 20; round++)
		good &= exchange(qp, source, sink);

	if (makes("leak"))
		return 0;
	if (makes("deregister"))
		MUST(!ibv_dereg_mr(sink) && !ibv_destroy_qp(qp));
	else
		MUST(!ibv_destroy_qp(qp) && !ibv_dereg_mr(sink));
	MUST(!ibv_dereg_mr(source) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	ibv_free_device_list(list);
	return good ? 0 : 3;
}
