// Endpoints are made until the descriptors run out, which the error says. That is beyond 1,024 event channels,
// and beyond what fs.pipe-user-pages-soft allows an ordinary user in pipes of the default size.
#include "cm.h"
#include <sys/resource.h>

int main(void)
{
	enum { MOST = 2000, DESCRIPTORS_EACH = 3, OTHERS = 20 };
	static struct rdma_cm_id *ids[MOST];
	struct rlimit files;
	ZERO(getrlimit(RLIMIT_NOFILE, &files));
	// The daemon has the same hard limit, and must not be the first to reach it.
	files.rlim_cur = files.rlim_max / 2 < MOST * DESCRIPTORS_EACH ? files.rlim_max / 2 : MOST * DESCRIPTORS_EACH;
	ZERO(setrlimit(RLIMIT_NOFILE, &files));
	struct rdma_addrinfo *to;
	ZERO(rdma_getaddrinfo(getenv("CASE_ADDR") ?: "127.0.0.1", "7471", &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_TCP}, &to));
	rlim_t made = 0;
	while (!rdma_create_ep(&ids[made], to, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}}))
		made++;
	// Linux's librdmacm says ENOMEM if it is the event channel that fails.
	EXPECT((errno == EMFILE || !emulated()) && made * DESCRIPTORS_EACH + OTHERS >= files.rlim_cur, "%d endpoints were made: %m", (int)made);
	while (made)
		rdma_destroy_ep(ids[--made]);
	ZERO(rdma_create_ep(&ids[0], to, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}}));
	PASS("only descriptors limit them");
}
