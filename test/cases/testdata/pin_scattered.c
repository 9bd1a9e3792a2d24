// Pages that are set aside must not use up the process's mappings, of which Linux usually allows 65,530.
#include "pinning.h"

static int mappings(void)
{
	int lines = 0;
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	for (int c; (c = getc(maps)) != EOF;)
		lines += c == '\n';
	fclose(maps);
	return lines;
}

int main(void)
{
	enum { RUNS = 8000 };
	struct held h = hold(new_pair(open_pd()), pages(2 * RUNS), 2 * RUNS * PAGE);
	int before = mappings();
	for (int i = 0; i < RUNS; i++)
		ZERO(madvise(h.memory + 2 * i * PAGE, PAGE, MADV_DONTNEED));
	int more = mappings() - before;
	EXPECT(more < RUNS / 4, "discarding %d separate pages takes %d mappings", RUNS, more);
	check_pages_at(h, 0, "the first madvise");
	check_pages_at(h, h.size - 2 * PAGE, "the last madvise");
	EXPECT(all_are(h.memory + h.size - 2 * PAGE, PAGE, 0), "a write lands in a page that was discarded");
	PASS("%d separate pages are kept in %d mappings", RUNS, more);
}
