// Pages that a region has kept are freed with the region.
#include "pinning.h"

static long mapped_pages(void)
{
	char text[128] = "";
	int fd = open("/proc/self/statm", O_RDONLY);
	MUST(read(fd, text, sizeof text - 1) > 0);
	close(fd);
	return atol(text);
}

int main(void)
{
	enum { REGIONS = 2000 };
	static struct ibv_mr *mrs[REGIONS];
	struct pair p = new_pair(open_pd());
	long before = mapped_pages();
	for (int round = 0; round < 2; round++) {
		char *memory = round ? shared_pages(REGIONS + 2) : pages(REGIONS + 2);
		for (int i = 0; i < REGIONS; i++)
			mrs[i] = MUST(ibv_reg_mr(p.pd, memory + i * PAGE + 1, 2 * PAGE, ALL));
		ZERO(mprotect(memory, REGIONS / 2 * PAGE, PROT_READ));
		for (int i = 0; i < REGIONS + 2; i++)
			ZERO(munmap(memory + i * 7 % (REGIONS + 2) * PAGE, PAGE));
		ZERO(munmap(memory, (REGIONS + 2) * PAGE));
		for (int i = 0; i < REGIONS; i++)
			ZERO(ibv_dereg_mr(mrs[i * 3 % REGIONS]));
	}
	long grown = mapped_pages() - before;
	EXPECT(grown < REGIONS / 4, "%ld pages are still mapped", grown);
	PASS("nothing is left mapped");
}
