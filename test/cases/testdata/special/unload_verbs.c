// A plugin leaves a region behind, and was the only user of libibverbs. The argument is the plugin.
#include "../pinning.h"
#include <dlfcn.h>

int main(int argc, char **argv)
{
	void *plugin = MUST(dlopen(argv[argc - 1], RTLD_NOW));
	struct ibv_mr *(*plugin_register)(void *, size_t) = dlsym(plugin, "plugin_register");
	char *memory = pages(1);
	MUST(plugin_register(memory, PAGE));
	ZERO(dlclose(plugin));
	ZERO(munmap(memory, PAGE));
	PASS("registered memory is unmapped after dlclose");
}
