// libfabric's verbs provider passes over the loopback interface even when FI_VERBS_IFACE names it, since no adapter is ever there.
// An emulated one can be. So that one interface, in a process that names it, is listed as an ordinary one.
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

int getifaddrs(struct ifaddrs **list)
{
	int (*original)(struct ifaddrs **) = dlsym(RTLD_NEXT, "getifaddrs");
	const char *named = getenv("FI_VERBS_IFACE");
	if (original(list))
		return -1;
	for (struct ifaddrs *i = *list; named && i; i = i->ifa_next)
		if (strcmp(i->ifa_name, named) == 0)
			i->ifa_flags &= ~IFF_LOOPBACK;
	return 0;
}
