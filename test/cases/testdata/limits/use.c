// Makes one of each object that takes descriptors or address space, under the limit that its arguments give: -n, -f or -v, and a value.
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#define NEED(made) ({ __auto_type result = (made); if (!result) { printf("errno %d from %s\n", errno, #made); exit(1); } result; })

int main(int argc, char **argv)
{
	NEED(argc == 3);
	struct rlimit limit = {atol(argv[2]), atol(argv[2])};
	NEED(setrlimit(argv[1][1] == 'n' ? RLIMIT_NOFILE : argv[1][1] == 'f' ? RLIMIT_FSIZE : RLIMIT_AS, &limit) == 0);
	struct ibv_device **list = NEED(ibv_get_device_list(NULL));
	struct ibv_context *device = NEED(ibv_open_device(NEED(list[0])));
	NEED(ibv_reg_mr(NEED(ibv_alloc_pd(device)), malloc(1 << 20), 1 << 20, IBV_ACCESS_LOCAL_WRITE));
	NEED(ibv_create_comp_channel(device));
	NEED(rdma_create_event_channel());
	NEED(rdma_get_devices(NULL));
	puts("PASS all were made");
	return 0;
}
