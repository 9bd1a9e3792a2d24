// Making ends, and passing messages between them.
#include <poll.h>

#include "scenarios.h"

struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	TRUE(list && list[0]);
	struct ibv_context *context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	TRUE(context);
	return context;
}

struct end furnish(struct ibv_context *context)
{
	struct end e = {.context = context};
	TRUE(e.pd = ibv_alloc_pd(context));
	TRUE(e.channel = ibv_create_comp_channel(context));
	TRUE(e.bytes = calloc(1, SIZE));
	TRUE(e.mr = ibv_reg_mr(e.pd, e.bytes, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE));
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 2 * DEPTH, .channel = e.channel, .cq_context = e.bytes, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	TRUE(e.cq_ex = ibv_create_cq_ex(context, &attr));
	e.cq = ibv_cq_ex_to_cq(e.cq_ex);
	return e;
}

void unfurnish(struct end *e)
{
	OK(e->qp ? ibv_destroy_qp(e->qp) : 0);
	OK(e->srq ? ibv_destroy_srq(e->srq) : 0);
	OK(ibv_destroy_cq(e->cq));
	OK(ibv_destroy_comp_channel(e->channel));
	OK(ibv_dereg_mr(e->mr));
	OK(ibv_dealloc_pd(e->pd));
	free(e->bytes);
}

void close_end(struct end *e)
{
	unfurnish(e);
	OK(ibv_close_device(e->context));
}

void add_qp(struct end *e, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = e->cq, .recv_cq = e->cq, .srq = e->srq, .cap = {DEPTH, DEPTH, 2, 2, 64}, .qp_type = type, .sq_sig_all = true,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = e->pd, .send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	if (type == IBV_QPT_RC)
		attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
				       IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
	TRUE(e->qp = ibv_create_qp_ex(e->context, &attr));
}

struct ibv_ah_attr path_to(const struct end *peer)
{
	struct ibv_port_attr port;
	OK(ibv_query_port(peer->context, 1, &port));
	struct ibv_ah_attr path = {.dlid = port.lid, .port_num = 1, .is_global = true, .grh.hop_limit = 1};
	OK(ibv_query_gid(peer->context, 1, 0, &path.grh.dgid));
	return path;
}

void activate(struct end *e, const struct end *peer)
{
	enum { CONNECTS = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN };
	static const int masks[][3] = {
		[IBV_QPT_UD] = {IBV_QP_QKEY},
		[IBV_QPT_UC] = {IBV_QP_ACCESS_FLAGS, CONNECTS},
		[IBV_QPT_RC] = {IBV_QP_ACCESS_FLAGS, CONNECTS | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
				IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC},
	};
	static const int always[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0, IBV_QP_SQ_PSN};
	struct ibv_qp_attr attr = {
		.port_num = 1, .qkey = QKEY, .qp_access_flags = REMOTE, .ah_attr = path_to(peer), .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num,
		.max_dest_rd_atomic = 4, .max_rd_atomic = 4, .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
	};
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		OK(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | always[step] | masks[e->qp->qp_type][step]));
	}
}

void open_pair(struct end *a, struct end *b, enum ibv_qp_type type)
{
	*a = furnish(open_device());
	*b = furnish(open_device());
	add_qp(a, type);
	add_qp(b, type);
	activate(a, b);
	activate(b, a);
}

struct ibv_sge part(const struct end *e, size_t offset, uint32_t length) { return (struct ibv_sge){(uintptr_t)e->bytes + offset, length, e->mr->lkey}; }

void post(struct end *e, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	OK(ibv_post_send(e->qp, &wr, &bad));
}

void post_receive(struct end *e, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;
	OK(e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad));
}

struct ibv_wc await(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		usleep(100);
	EQUAL(count, 1);
	return wc;
}

struct ibv_wc await_success(struct ibv_cq *cq, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = await(cq);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	EQUAL(wc.opcode, opcode);
	return wc;
}

void exchange(struct end *from, struct end *to)
{
	enum { LENGTH = 3000 };
	for (int i = 0; i < LENGTH; i++)
		from->bytes[i] = (char)random();
	post_receive(to, 2, part(to, 0, SIZE));
	post(from, (struct ibv_send_wr){.wr_id = 1, .opcode = IBV_WR_SEND}, part(from, 0, LENGTH));
	EQUAL(await_success(from->cq, IBV_WC_SEND).wr_id, 1);
	struct ibv_wc wc = await_success(to->cq, IBV_WC_RECV);
	EQUAL(wc.wr_id, 2);
	EQUAL(wc.byte_len, LENGTH);
	EQUAL(wc.qp_num, to->qp->qp_num);
	OK(memcmp(from->bytes, to->bytes, LENGTH));
}

bool readable(int fd, int milliseconds) { return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1; }
