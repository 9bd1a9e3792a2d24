// malloc unmaps, moves and trims inside the C library, and a region follows its pages through all of that.
#include "pinning.h"
#include <malloc.h>

enum { BLOCK = 4 * MIB };

// A trimmed heap keeps some padding, so only the pages far into the block are certain to have gone.
static void check_trimmed(struct held h, const char *after)
{
	char *later = MUST(malloc(BLOCK));
	memset(later, LATER, BLOCK);
	check_pages_at(h, BLOCK / 2, after);
	EXPECT(all_are(later, BLOCK, LATER), "after %s, a write lands in the block that was allocated later", after);
	ZERO(ibv_dereg_mr(h.mr));
	free(later);
}

static void *trim_by_free(void *pair)
{
	// A gap for ibv_reg_mr's own small blocks, so that the large one stays on top.
	void *volatile gap = malloc(16 << 10), *volatile large = malloc(BLOCK + PAGE);
	free(gap);
	struct held h = hold(*(struct pair *)pair, large, BLOCK);
	free(large);
	check_trimmed(h, "a free that trims the heap");
	return NULL;
}

static void trim_the_middle(struct pair p)
{
	struct held h = hold(p, malloc(BLOCK), BLOCK);
	char *volatile block = h.memory, *volatile above = malloc(BLOCK);
	free(block);
	malloc_trim(0);
	check_trimmed(h, "malloc_trim");
	free(above);
}

static void reallocate(struct pair p)
{
	struct held h = hold(p, malloc(64 * MIB), 64 * MIB);
	char *volatile block = h.memory;
	char *shrunk = MUST(realloc(block, 40 * MIB));
	check_pages_at(h, 50 * MIB, "a shrinking realloc");
	char *grown = MUST(realloc(shrunk, 256 * MIB));
	EXPECT(all_are(grown, 40 * MIB, OLD), "realloc has lost the block's contents");
	check_same_pages(h, MIB, grown + MIB, "a growing realloc");
	free(grown);
	check_pages_at(h, 2 * MIB, "free of a block that realloc had moved");
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	pthread_t thread;
	MUST(mallopt(M_MMAP_THRESHOLD, 16 * MIB));
	trim_by_free(&p);
	trim_the_middle(p);
	reallocate(p);
	MUST(pthread_create(&thread, NULL, trim_by_free, &p) == 0); // its heap is trimmed with madvise, and not brk
	pthread_join(thread, NULL);
	PASS("regions follow their pages through free, realloc and malloc_trim");
}
