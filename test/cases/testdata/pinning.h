// Shared by the cases on pinning: a region whose pages can be told from any others, and what a peer finds there.
#pragma once
#include "common.h"

enum { MIB = 1 << 20, OLD = 0x11, LATER = 0x22, PEERS = 0x33, SAMPLE = 64 };

struct held {
	struct pair pair;
	struct ibv_mr *mr;
	char *memory;
	size_t size;
};

static inline struct held hold(struct pair p, char *memory, size_t size)
{
	EXPECT(memory && memory != MAP_FAILED, "there is no memory to register: %m");
	memset(memory, OLD, size);
	return (struct held){p, MUST(ibv_reg_mr(p.pd, memory, size, ALL)), memory, size};
}

static inline char *fixed_pages(char *at, size_t size)
{
	return MUST(mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == at ? at : NULL);
}

static inline char *shared_pages(size_t n) { return mmap(NULL, n * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }

static inline bool all_are(const char *bytes, size_t size, char value) { return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0; }

// Reads or writes SAMPLE bytes of the region, through the pair's page.
static inline void access_at(struct held h, enum ibv_wr_opcode op, size_t offset, const char *after)
{
	struct ibv_mr part = {.addr = h.memory + offset, .rkey = h.mr->rkey};
	int status = run(h.pair.a, op, h.pair.mr, SAMPLE, &part);
	EXPECT(!status, "after %s, a %s at offset %zu gives %s", after, op == IBV_WR_RDMA_READ ? "read" : "write", offset, said(status));
}

static inline void want_at(struct held h, size_t offset, char value, const char *after)
{
	memset(h.pair.page, 0xff, SAMPLE);
	access_at(h, IBV_WR_RDMA_READ, offset, after);
	EXPECT(all_are(h.pair.page, SAMPLE, value), "after %s, a read at offset %zu gives %#x to %#x, not %#x", after, offset,
	       h.pair.page[0], h.pair.page[SAMPLE - 1], value);
}

// The region's pages at offset still have what they had, and keep what a peer writes.
static inline void check_pages_at(struct held h, size_t offset, const char *after)
{
	want_at(h, offset, OLD, after);
	memset(h.pair.page, PEERS, SAMPLE);
	access_at(h, IBV_WR_RDMA_WRITE, offset, after);
	want_at(h, offset, PEERS, after);
}

// The region has its old pages, and misses later, which is as large and usually at the same address. That closes the region.
static inline void check_set_aside(struct held h, char *later, const char *after)
{
	memset(later, LATER, h.size);
	check_pages_at(h, 2 * SAMPLE, after); // past what an allocator writes into a free block
	check_pages_at(h, h.size / 2 - SAMPLE / 2, after);
	check_pages_at(h, h.size - 2 * SAMPLE, after);
	EXPECT(all_are(later, h.size, LATER), "after %s, a write with the old key lands in the later mapping", after);
	ZERO(ibv_dereg_mr(h.mr));
	EXPECT(all_are(later, h.size, LATER), "after %s, closing the region changes the later mapping", after);
}

// The region's pages at offset are those that the program has at here.
static inline void check_same_pages(struct held h, size_t offset, const char *here, const char *after)
{
	check_pages_at(h, offset, after);
	EXPECT(all_are(here, SAMPLE, PEERS), "after %s, the program does not see a write at offset %zu", after, offset);
}

static inline void free_large_block(struct pair p)
{
	struct held h = hold(p, malloc(64 * MIB), 64 * MIB);
	char *volatile block = h.memory;
	free(block);
	char *later = MUST(calloc(1, h.size));
	check_set_aside(h, later, "a large free");
	free(later);
}

static inline void unmap_and_map_again(struct pair p)
{
	struct held h = hold(p, pages(4), 4 * PAGE);
	ZERO(munmap(h.memory, h.size));
	check_set_aside(h, fixed_pages(h.memory, h.size), "munmap");
}

static inline void discard(struct pair p)
{
	struct held h = hold(p, pages(4), 4 * PAGE);
	ZERO(madvise(h.memory, h.size, MADV_DONTNEED));
	EXPECT(all_are(h.memory, h.size, 0), "discarded pages do not read as zeros");
	check_set_aside(h, h.memory, "madvise");
}

static inline void move_and_grow(struct pair p)
{
	struct held h = hold(p, pages(5), 4 * PAGE); // the fifth page is in the way
	char *moved = mremap(h.memory, h.size, 64 * PAGE, MREMAP_MAYMOVE);
	EXPECT(moved != MAP_FAILED && moved != h.memory, "mremap gives %p: %m", (void *)moved);
	memset(fixed_pages(h.memory, h.size), LATER, h.size);
	check_same_pages(h, PAGE, moved + PAGE, "mremap");
	EXPECT(all_are(h.memory, h.size, LATER), "after mremap, a write lands at the old address");
	ZERO(ibv_dereg_mr(h.mr));
	EXPECT(all_are(moved + PAGE, SAMPLE, PEERS), "closing the region takes the pages from where they were moved");
}
