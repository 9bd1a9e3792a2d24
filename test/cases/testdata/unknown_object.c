// Destroying an object that the device does not know is ENOENT, and harms nothing.
#include "common.h"

#define CHECK(destroy, object)                                                         \
	({                                                                             \
		(object)->handle ^= 0x40000000;                                        \
		int error = destroy(object);                                           \
		EXPECT(error == ENOENT, "%s gives %s", #destroy, strerror(error));     \
		(object)->handle ^= 0x40000000;                                        \
		ZERO(destroy(object));                                                 \
	})

int main(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_ah_attr to = own_address(pd->context);
	struct ibv_ah *ah = MUST(ibv_create_ah(pd, &to));
	struct ibv_mw *mw = MUST(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, pages(1), PAGE, ALL));
	struct ibv_srq *srq = MUST(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}}));
	struct ibv_qp *qp = new_qp(pd, NULL, NULL);
	struct ibv_cq *cq = qp->send_cq;
	CHECK(ibv_destroy_ah, ah);
	CHECK(ibv_dealloc_mw, mw);
	CHECK(ibv_destroy_srq, srq);
	CHECK(ibv_destroy_qp, qp);
	CHECK(ibv_destroy_cq, cq);
	CHECK(ibv_dereg_mr, mr);
	CHECK(ibv_dealloc_pd, pd);
	PASS("each is ENOENT");
}
