// What must fail, and how.
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <sys/mman.h>

#include "scenarios.h"

void bad_pointers(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_RC);
	size_t page = getpagesize();
	char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	OK(mprotect(pages + page, page, PROT_READ) || mprotect(pages + 2 * page, page, PROT_NONE));
	FAILS(ibv_reg_mr(a.pd, NULL, 8, 0), NULL, EFAULT);
	FAILS(ibv_reg_mr(a.pd, pages, page + 1, IBV_ACCESS_LOCAL_WRITE), NULL, EFAULT);
	FAILS(ibv_reg_mr(a.pd, pages, 2 * page + 1, 0), NULL, EFAULT);
	FAILS(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, 3 * page, 0), IBV_REREG_MR_ERR_CMD, EFAULT);
	exchange(&a, &b);

	// On-demand memory that goes after its registration fails the request, and nothing else.
	struct ibv_mr *mr = ibv_reg_mr(a.pd, pages, 2 * page, IBV_ACCESS_ON_DEMAND);
	TRUE(mr);
	OK(mprotect(pages, page, PROT_NONE));
	post_receive(&b, 0, part(&b, 0, SIZE));
	post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, (struct ibv_sge){(uintptr_t)pages, 8, mr->lkey});
	EQUAL(await(a.cq).status, IBV_WC_LOC_PROT_ERR);
	OK(ibv_dereg_mr(mr));
	close_end(&a);
	close_end(&b);
}

void unsupported(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_RC);
	static const enum ibv_qp_type types[] = {IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, IBV_QPT_DRIVER};
	for (size_t i = 0; i < sizeof types / sizeof *types; i++)
		FAILS(ibv_create_qp(a.pd, &(struct ibv_qp_init_attr){.send_cq = a.cq, .recv_cq = a.cq, .qp_type = types[i]}), NULL, EOPNOTSUPP);
	FAILS(ibv_open_xrcd(a.context, &(struct ibv_xrcd_init_attr){0}), NULL, EOPNOTSUPP);
	FAILS(ibv_create_srq_ex(a.context, &(struct ibv_srq_init_attr_ex){.comp_mask = IBV_SRQ_INIT_ATTR_TYPE, .srq_type = IBV_SRQT_XRC}), NULL, EOPNOTSUPP);
	FAILS(ibv_alloc_dm(a.context, &(struct ibv_alloc_dm_attr){.length = 64}), NULL, EOPNOTSUPP);
	FAILS(ibv_create_flow(a.qp, &(struct ibv_flow_attr){0}), NULL, EOPNOTSUPP);

	// These are symbols with only a stub.
	FAILS(ibv_reg_dmabuf_mr(a.pd, 0, 64, 0, -1, 0), NULL, EOPNOTSUPP);
	FAILS(ibv_import_pd(a.context, 1), NULL, EOPNOTSUPP);
	FAILS(ibv_import_device(-1), NULL, EOPNOTSUPP);
	EQUAL(ibv_query_ece(a.qp, &(struct ibv_ece){0}), EOPNOTSUPP);
	FAILS(rsocket(AF_INET, SOCK_STREAM, 0), -1, EOPNOTSUPP);
	exchange(&a, &b);
	close_end(&a);
	close_end(&b);
}

void no_devices(void)
{
	int count = -1;
	struct ibv_device **list = ibv_get_device_list(&count);
	TRUE(list && !list[0] && count == 0);
	ibv_free_device_list(list);
	FAILS(rdma_create_event_channel(), NULL, ENODEV);
}
