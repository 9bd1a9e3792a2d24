// To get aligned memory, programs map more than they need, unmap it, and then mremap into the hole.
#include "pinning.h"

int main(void)
{
	enum { SIZE = 512, HOLE = 2 * SIZE }; // in pages
	struct pair p = new_pair(open_pd());
	for (int offset = 0; offset <= HOLE - SIZE; offset += SIZE / 8) {
		struct held h = hold(p, pages(SIZE), SIZE * PAGE);
		char *hole = pages(HOLE), *to = hole + offset * PAGE;
		ZERO(munmap(hole, HOLE * PAGE));
		EXPECT(mremap(h.memory, h.size, h.size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to, "mremap to page %d of a hole fails: %m", offset);
		check_same_pages(h, PAGE, to + PAGE, "mremap into a hole");
		ZERO(ibv_dereg_mr(h.mr));
		ZERO(munmap(to, h.size));
	}
	PASS("registered pages move to any free address");
}
