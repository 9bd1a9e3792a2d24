// dlclose unmaps with the dynamic loader's own munmap. The argument is the plugin.
#include "../pinning.h"
#include <dlfcn.h>

int main(int argc, char **argv)
{
	struct pair p = new_pair(open_pd());
	void *plugin = MUST(dlopen(argv[argc - 1], RTLD_NOW));
	struct held h = hold(p, dlsym(plugin, "plugin_data"), 16 * PAGE);
	ZERO(dlclose(plugin));
	check_set_aside(h, fixed_pages(h.memory, h.size), "dlclose");
	PASS("a region keeps the data of a library that is unloaded");
}
