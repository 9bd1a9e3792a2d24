// Calls that leave registered pages with the program, where they were or elsewhere. The region and the program go on sharing them.
#include "pinning.h"

static void protect(struct pair p, char *memory, int rights, const char *after)
{
	struct held h = hold(p, memory, 2 * PAGE);
	ZERO(mprotect(h.memory, h.size, rights));
	check_pages_at(h, PAGE, after);
	ZERO(mprotect(h.memory, h.size, PROT_READ | PROT_WRITE));
	EXPECT(all_are(h.memory + PAGE, SAMPLE, PEERS), "after %s, the program does not see a write", after);
	memset(h.memory, LATER, SAMPLE);
	want_at(h, 0, LATER, after);
	ZERO(ibv_dereg_mr(h.mr));
}

static void free_small_block(struct pair p)
{
	struct held h = hold(p, malloc(512), 512);
	char *volatile block = h.memory;
	free(block);
	char *again = malloc(512);
	EXPECT(again == h.memory, "malloc does not hand the block out again");
	check_same_pages(h, 256, again + 256, "a small free");
}

static void advise_harmlessly(struct pair p)
{
	struct held h = hold(p, shared_pages(2), 2 * PAGE);
	ZERO(madvise(h.memory, h.size, MADV_DONTNEED));
	check_same_pages(h, 0, h.memory, "MADV_DONTNEED of shared pages");
	h = hold(p, pages(2), 2 * PAGE);
	ZERO(madvise(h.memory, h.size, MADV_FREE));
	madvise(h.memory, h.size, MADV_PAGEOUT); // which would reclaim them
	check_same_pages(h, 0, h.memory, "MADV_FREE");
}

static void make_calls_that_fail(struct pair p)
{
	struct held h = hold(p, pages(2), 2 * PAGE);
	MUST(munmap(h.memory + 1, PAGE) < 0 && errno == EINVAL);
	MUST(mmap(h.memory, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED && errno == EBADF);
	MUST(mmap(h.memory, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED && errno == EEXIST);
	MUST(mremap(h.memory, PAGE, 2 * PAGE, 0) == MAP_FAILED && errno == ENOMEM);
	MUST(mremap(h.memory, PAGE, (size_t)1 << 60, MREMAP_MAYMOVE) == MAP_FAILED);
	MUST(madvise(h.memory, PAGE, MADV_REMOVE) < 0 && errno == EINVAL);
	ZERO(mlock(h.memory, h.size));
	MUST(madvise(h.memory, PAGE, MADV_DONTNEED) < 0 && errno == EINVAL);
	EXPECT(all_are(h.memory, h.size, OLD), "a call that fails has changed the memory");
	check_same_pages(h, 0, h.memory, "calls that fail");
}

static void move_twice(struct pair p, char *memory, const char *after)
{
	struct held h = hold(p, memory + PAGE, PAGE);
	char *second = pages(3), *third = pages(3);
	MUST(mremap(memory, 3 * PAGE, 3 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, second) == second);
	MUST(mremap(second, 3 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, third) == third);
	check_same_pages(h, 0, third + PAGE, after);
}

static void unmap_in_a_child(struct pair p)
{
	struct held h = hold(p, pages(2), 2 * PAGE);
	int status;
	if (fork() == 0)
		_exit(munmap(h.memory, h.size));
	MUST(wait(&status) > 0 && status == 0);
	check_same_pages(h, 0, h.memory, "munmap in a child");
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	protect(p, pages(2), PROT_READ, "making private pages read-only");
	protect(p, pages(2), PROT_NONE, "making private pages inaccessible");
	protect(p, shared_pages(2), PROT_READ, "making shared pages read-only");
	protect(p, shared_pages(2), PROT_NONE, "making shared pages inaccessible");
	free_small_block(p);
	advise_harmlessly(p);
	make_calls_that_fail(p);
	move_and_grow(p);
	move_twice(p, pages(3), "moving private pages twice");
	move_twice(p, shared_pages(3), "moving shared pages twice");
	unmap_in_a_child(p);
	PASS("regions and the program go on sharing pages");
}
