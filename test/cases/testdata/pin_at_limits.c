// Pages are kept when the process has no descriptor to spare, and when mlockall leaves no room for a second mapping.
#include "pinning.h"
#include <sys/resource.h>

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;
	ZERO(getrlimit(resource, &limit));
	limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
	ZERO(setrlimit(resource, &limit));
}

static void without_descriptors(struct pair p)
{
	set_limit(RLIMIT_NOFILE, 3);
	unmap_and_map_again(p);
	discard(p);
	struct held h = hold(p, shared_pages(4), 4 * PAGE);
	ZERO(madvise(h.memory, h.size, MADV_DONTNEED));
	check_same_pages(h, 0, h.memory, "madvise of shared pages");
	ZERO(mprotect(h.memory, h.size, PROT_READ));
	check_same_pages(h, PAGE, h.memory + PAGE, "mprotect of shared pages");
	set_limit(RLIMIT_NOFILE, 1024);
}

static void with_all_locked(struct pair p)
{
	set_limit(RLIMIT_MEMLOCK, 16 * PAGE);
	ZERO(mlockall(MCL_FUTURE));
	struct held h = hold(p, pages(12), 12 * PAGE);
	ZERO(munmap(h.memory, h.size));
	check_set_aside(h, fixed_pages(h.memory, h.size), "munmap under mlockall");
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	without_descriptors(p);
	with_all_locked(p);
	PASS("regions keep their pages at the limits");
}
