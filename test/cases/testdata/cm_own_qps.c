// Both ends store queue pairs of their own in id->qp, the client before or after rdma_connect, and data crosses.
#include "cm.h"

static void try(bool late)
{
	struct rdma_cm_id *listener = new_listener(), *client = new_client(listener);
	rdma_destroy_qp(client);
	struct ibv_qp *qp = new_qp(client->pd, NULL, NULL);
	client->qp = late ? NULL : qp;
	ZERO(rdma_connect(client, &(struct rdma_conn_param){.qp_num = qp->qp_num, .initiator_depth = 4, .responder_resources = 4, .retry_count = 7}));
	client->qp = qp;
	struct rdma_cm_id *server = await(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	server->qp = new_qp(server->pd, NULL, NULL);
	ZERO(rdma_accept(server, &(struct rdma_conn_param){.initiator_depth = 1, .responder_resources = 2}));
	await(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	await(server->channel, RDMA_CM_EVENT_ESTABLISHED);

	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	ZERO(ibv_query_qp(server->qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC, &init));
	EXPECT(attr.max_rd_atomic == 1 && attr.max_dest_rd_atomic == 2, "the depths are %d and %d", attr.max_rd_atomic, attr.max_dest_rd_atomic);
	struct pair p = {client->pd, client->qp, server->qp, pages(1), NULL};
	p.mr = MUST(ibv_reg_mr(p.pd, p.page, PAGE, ALL));
	check_write(p, "on the programs' own queue pairs");
	ZERO(run(client->qp, IBV_WR_RDMA_READ, p.mr, 8, p.mr));

	post_receive(client->qp, p.mr);
	ZERO(rdma_disconnect(client));
	MUST(completion(qp->recv_cq, PATIENCE) == IBV_WC_WR_FLUSH_ERR);
	await(server->channel, RDMA_CM_EVENT_DISCONNECTED);
}

int main(void)
{
	try(false);
	try(true);
	PASS("they connect, carry data and are flushed");
}
