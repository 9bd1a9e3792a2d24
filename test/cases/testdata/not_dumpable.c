// A program that holds secrets makes itself not dumpable. An adapter does not care. Only an ordinary user shows the difference.
#include "pinning.h"
#include <sys/prctl.h>

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct ibv_pd *unused_so_far = open_pd();
	ZERO(prctl(PR_SET_DUMPABLE, 0));
	check_write(p, "once it is not dumpable");
	check_write(new_pair(unused_so_far), "with a first region made while it is not dumpable");
	check_write(new_pair(open_pd()), "on a device opened while it is not dumpable");
	struct held h = hold(p, pages(2), 2 * PAGE);
	ZERO(munmap(h.memory, h.size));
	check_set_aside(h, fixed_pages(h.memory, h.size), "munmap while it is not dumpable");
	EXPECT(prctl(PR_GET_DUMPABLE) == 0, "it has been left dumpable");
	PASS("it still moves data");
}
