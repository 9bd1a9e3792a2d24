// Pinning beside an allocator or a library that has its own hooks on memory calls. Each must go on hearing of them too.
#include "../pinning.h"
#include <dlfcn.h>

static unsigned unmaps_heard;

static void on_ucx_event(int type, void *event, void *argument)
{
	(void)type;
	(void)event;
	(void)argument;
	unmaps_heard++;
}

static void on_openmpi_release(void *addr, size_t length, void *argument, bool from_malloc)
{
	(void)addr;
	(void)length;
	(void)argument;
	(void)from_malloc;
	unmaps_heard++;
}

static void *find(const char *library, const char *name) { return MUST(dlsym(MUST(dlopen(library, RTLD_NOW | RTLD_GLOBAL)), name)); }

// The argument names whose hooks to install, if any.
int main(int count, char **arguments)
{
	const char *hooks = count > 1 ? arguments[1] : "";
	if (strcmp(hooks, "ucx") == 0) {
		enum { VM_UNMAPPED = 1 << 17 };
		find("libucs.so.0", "ucs_status_string"); // libucm needs it loaded
		int (*set_handler)(int, int, void *, void *) = find("libucm.so.0", "ucm_set_event_handler");
		ZERO((signed char)set_handler(VM_UNMAPPED, 0, on_ucx_event, NULL));
	} else if (strcmp(hooks, "openmpi") == 0) {
		int (*init)(int *, char ***) = find("libmpi.so.40", "MPI_Init"), (*open_framework)(void *, int) = find(NULL, "mca_base_framework_open");
		int (*on_release)(void *, void *) = find(NULL, "opal_mem_hooks_register_release");
		ZERO(init(NULL, NULL));
		ZERO(open_framework(find(NULL, "opal_memory_base_framework"), 0));
		ZERO(on_release(on_openmpi_release, NULL));
	}
	struct pair p = new_pair(open_pd());
	void (*const steps[])(struct pair) = {unmap_and_map_again, free_large_block, discard, move_and_grow};
	for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
		unmaps_heard = 0;
		steps[i](p);
		EXPECT(unmaps_heard || !*hooks, "the hooks of %s have missed step %zu", hooks, i);
	}
	PASS("regions follow their pages");
}
