// A library for dlopen, with data to register and a way to register memory.
#include <infiniband/verbs.h>

char plugin_data[1 << 16] __attribute__((aligned(1 << 12)));

struct ibv_mr *plugin_register(void *memory, size_t size)
{
	return ibv_reg_mr(ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0])), memory, size, IBV_ACCESS_LOCAL_WRITE);
}
