// A client gives up on a request that has no answer yet: it disconnects, and drains its receives.
#include "common.h"

int main(void)
{
	struct rdma_cm_id *id = new_client(new_listener());
	post_receive(id->qp, MUST(ibv_reg_mr(id->pd, pages(1), PAGE, ALL)));
	ZERO(rdma_connect(id, NULL));
	int error = rdma_disconnect(id) ? errno : 0, status = completion(id->recv_cq, PATIENCE);
	EXPECT(!error && status == IBV_WC_WR_FLUSH_ERR, "rdma_disconnect gives \"%s\", and the receive %s", strerror(error), said(status));
	PASS("the receive is flushed");
}
