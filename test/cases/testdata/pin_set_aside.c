// Every way to unmap or discard registered pages. The region keeps them, and never reaches what is mapped there later.
#include "pinning.h"
#include <sys/shm.h>
#include <sys/syscall.h>

static void map_over(struct pair p)
{
	struct held h = hold(p, pages(4), 4 * PAGE);
	check_set_aside(h, fixed_pages(h.memory, h.size), "MAP_FIXED");
}

static void unmap_by_number(struct pair p)
{
	struct held h = hold(p, pages(4), 4 * PAGE);
	ZERO(syscall(SYS_munmap, h.memory, h.size));
	check_set_aside(h, fixed_pages(h.memory, h.size), "syscall(SYS_munmap)");
}

static void move_over(struct pair p)
{
	struct held h = hold(p, pages(4), 4 * PAGE);
	MUST(mremap(pages(4), h.size, h.size, MREMAP_MAYMOVE | MREMAP_FIXED, h.memory) == h.memory);
	check_set_aside(h, h.memory, "mremap of other pages onto them");
}

static void unmap_the_middle(struct pair p)
{
	struct held h = hold(p, pages(3), 3 * PAGE);
	ZERO(munmap(h.memory + PAGE, PAGE));
	memset(fixed_pages(h.memory + PAGE, PAGE), LATER, PAGE);
	check_pages_at(h, PAGE - SAMPLE / 2, "munmap of a part");
	check_pages_at(h, 2 * PAGE - SAMPLE / 2, "munmap of a part");
	EXPECT(h.memory[PAGE - 1] == PEERS && h.memory[2 * PAGE] == PEERS, "the pages that were not unmapped miss their half of a write");
	EXPECT(all_are(h.memory + PAGE, PAGE, LATER), "after munmap of a part, a write lands in the later mapping");
}

static void shrink(struct pair p)
{
	struct held h = hold(p, pages(4), 4 * PAGE);
	MUST(mremap(h.memory, h.size, PAGE, 0) == h.memory);
	memset(fixed_pages(h.memory + PAGE, 3 * PAGE), LATER, 3 * PAGE);
	check_same_pages(h, 0, h.memory, "a shrinking mremap");
	check_pages_at(h, 2 * PAGE, "a shrinking mremap");
	EXPECT(all_are(h.memory + PAGE, 3 * PAGE, LATER), "after a shrinking mremap, a write lands in the later mapping");
}

// One region lies over private, shared, protected and file-backed pages.
static void unmap_mixed_mappings(struct pair p)
{
	char *memory = pages(4);
	int file = memfd_create("pages", 0);
	ZERO(ftruncate(file, PAGE));
	MUST(mmap(memory + PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	MUST(mmap(memory + 2 * PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) != MAP_FAILED);
	struct held h = hold(p, memory, 4 * PAGE);
	ZERO(mprotect(memory + 2 * PAGE, 2 * PAGE, PROT_NONE));
	ZERO(munmap(memory, h.size));
	check_set_aside(h, fixed_pages(memory, h.size), "munmap of several mappings");
}

static void unmap_one_view_of_a_file(struct pair p)
{
	int file = memfd_create("pages", 0);
	ZERO(ftruncate(file, 2 * PAGE));
	char *other = mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, file, 0);
	struct held h = hold(p, mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), 2 * PAGE);
	ZERO(munmap(h.memory, h.size));
	check_same_pages(h, PAGE + 8 * SAMPLE, other + PAGE + 8 * SAMPLE, "munmap of one view of a file");
	check_set_aside(h, fixed_pages(h.memory, h.size), "munmap of one view of a file");
}

static void punch_a_hole(struct pair p)
{
	struct held h = hold(p, shared_pages(2), 2 * PAGE);
	ZERO(madvise(h.memory, h.size, MADV_REMOVE));
	check_set_aside(h, h.memory, "MADV_REMOVE");
}

static char *attach(size_t size, char *at, int flags)
{
	int id = shmget(IPC_PRIVATE, size, 0600);
	char *memory = shmat(id, at, flags);
	ZERO(shmctl(id, IPC_RMID, NULL));
	return memory;
}

static void detach_a_segment(struct pair p)
{
	char *segment = attach(8 * PAGE, NULL, 0);
	struct held h = hold(p, segment + 2 * PAGE, 4 * PAGE);
	ZERO(shmdt(segment));
	check_set_aside(h, fixed_pages(h.memory, h.size), "shmdt");
	h = hold(p, pages(4), 4 * PAGE);
	MUST(attach(h.size, h.memory, SHM_REMAP) == h.memory);
	check_set_aside(h, h.memory, "shmat with SHM_REMAP");
}

// Regions that overlap, even on different openings of the device, go on sharing their pages.
static void unmap_under_two_regions(struct pair p)
{
	char *memory = pages(6);
	struct held first = hold(p, memory, 4 * PAGE), second = hold(new_pair(open_pd()), memory + 2 * PAGE, 4 * PAGE);
	ZERO(munmap(memory, 6 * PAGE));
	check_pages_at(first, 3 * PAGE, "munmap under two regions");
	ZERO(ibv_dereg_mr(first.mr));
	want_at(second, PAGE, PEERS, "closing one of two regions");
	check_set_aside(second, fixed_pages(second.memory, second.size), "munmap under two regions");
}

static void use_every_kind_of_request(struct pair p)
{
	struct held h = hold(p, pages(1), PAGE);
	ZERO(munmap(h.memory, h.size));
	memset(fixed_pages(h.memory, h.size), LATER, h.size);
	post_receive(p.b, p.mr);
	EXPECT(!run(p.a, IBV_WR_SEND, h.mr, PAGE, NULL) && !completion(p.b->recv_cq, PATIENCE) && all_are(p.page, PAGE, OLD),
	       "a send from unmapped pages does not carry what they had");
	for (int i = 0; i < 2; i++)
		EXPECT(!run(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, p.mr, 8, h.mr) && p.page[0] == OLD + i, "an atomic on unmapped pages fetches %#x", p.page[0]);
	EXPECT(all_are(h.memory, h.size, LATER), "an atomic changes the later mapping");
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	unmap_and_map_again(p);
	free_large_block(p);
	discard(p);
	map_over(p);
	unmap_by_number(p);
	move_over(p);
	unmap_the_middle(p);
	shrink(p);
	unmap_mixed_mappings(p);
	unmap_one_view_of_a_file(p);
	punch_a_hole(p);
	detach_a_segment(p);
	unmap_under_two_regions(p);
	use_every_kind_of_request(p);
	PASS("regions keep their pages, and miss later mappings");
}
