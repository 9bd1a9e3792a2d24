// A posted receive's buffer is unmapped before its region is closed, as at a careless shutdown. Its pages stay pinned.
#include "common.h"

int main(void)
{
	struct pair p = new_pair(open_pd());
	char *memory = pages(1);
	struct ibv_mr *mr = MUST(ibv_reg_mr(p.pd, memory, PAGE, ALL));
	post_receive(p.b, mr);
	ZERO(munmap(memory, PAGE));
	int sent = run(p.a, IBV_WR_SEND, p.mr, 100, NULL), received = completion(p.b->recv_cq, PATIENCE);
	EXPECT(!sent && !received, "the send gives %s, and the receive %s", said(sent), said(received));
	ZERO(ibv_dereg_mr(mr));
	PASS("both ends succeed, and the region can be closed");
}
