// rdma_create_ep takes three descriptors for each endpoint, so 1,024 descriptors give about 339. Nothing else limits 300.
#include "common.h"
#include <sys/resource.h>

int main(void)
{
	struct rlimit files;
	ZERO(getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = 1024;
	ZERO(setrlimit(RLIMIT_NOFILE, &files));
	struct rdma_addrinfo *to;
	ZERO(rdma_getaddrinfo(getenv("CASE_ADDR") ?: "127.0.0.1", "7471", &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_TCP}, &to));
	listen_in();
	for (int made = 0; made < 300; made++) {
		struct rdma_cm_id *id;
		int error = rdma_create_ep(&id, to, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}}) ? errno : 0;
		EXPECT(!error, "only %d endpoints can be made: %s [%s]", made, strerror(error), heard());
	}
	PASS("300 endpoints in one process");
}
