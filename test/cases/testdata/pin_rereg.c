// A region that is only given other rights keeps its pages. One that is given an address takes the pages that are there.
#include "pinning.h"

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct held h = hold(p, pages(2), 2 * PAGE);
	memset(fixed_pages(h.memory, h.size), LATER, h.size);
	ZERO(ibv_rereg_mr(h.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL & ~IBV_ACCESS_REMOTE_ATOMIC));
	check_pages_at(h, 0, "a change of rights");
	ZERO(ibv_rereg_mr(h.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, h.memory, h.size, 0));
	want_at(h, 0, LATER, "a change of address");
	memset(h.memory, OLD, h.size);
	check_set_aside(h, fixed_pages(h.memory, h.size), "MAP_FIXED over a region that was registered again");
	PASS("regions have the right pages");
}
