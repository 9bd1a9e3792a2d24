// What the files of pinning share. They run inside malloc and inside signal handlers, so they never allocate, and they make
// their system calls directly: the C library's are the ones that they replace.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pin.h"

#pragma GCC visibility push(hidden)

// Newer than some C libraries' headers.
enum { REMAP_DONTUNMAP = 4, ADVISE_DONTNEED_LOCKED = 24, ADVISE_GUARD_INSTALL = 102 };

// kernel.c. A failure is minus an errno. Arguments that are left out are 0.
long kernel_call(long number, const long args[6]);
#define KERNEL(number, ...) kernel_call(number, (const long[6]){__VA_ARGS__})
static inline bool failed(long result) { return (unsigned long)result > -4096UL; }

struct range {
	uintptr_t start, end;
};

static inline uintptr_t page_size(void) { return (uintptr_t)getpagesize(); }
static inline uintptr_t page_down(uintptr_t addr) { return addr & -page_size(); }
static inline uintptr_t page_up(uintptr_t addr) { return page_down(addr + page_size() - 1); }
static inline size_t size_of(struct range r) { return r.end - r.start; }
static inline bool is_empty(struct range r) { return r.start >= r.end; }
static inline struct range common(struct range a, struct range b)
{
	return (struct range){a.start > b.start ? a.start : b.start, a.end < b.end ? a.end : b.end};
}

// maps.c
struct mapping {
	struct range range;
	uint64_t offset, inode; // of its file; the inode of private anonymous memory is 0
	bool readable, shared;
};

// find_mapping gives the first mapping that ends after addr, and returns false if there is none or /proc cannot say.
bool find_mapping(uintptr_t addr, struct mapping *found);

// A piece is a run of one MR's pages that lie together.
struct piece {
	struct range range; // where they are mapped
	uintptr_t origin;   // where the first was mapped when the MR was registered
	enum {
		IN_PLACE, // in the program's mapping
		ALIASED,  // the same, but the daemon uses a second mapping of them, which has a piece of its own
		ASIDE,	  // in a mapping of this library's
		GONE,	  // the piece is not in the tree
	} state;
	struct pin *pin;
	struct piece *next_of_pin, *next_of_run;

	struct piece *left, *right;
	uintptr_t last_end; // of this subtree
};

struct pin {
	void *device;
	pin_reporter *report;
	struct ctl_keys keys;
	struct piece *pieces;
	struct pin *previous, *next;
};

// tree.c keeps the pieces by address. They may overlap.
void tree_insert(struct piece *p);
void tree_remove(struct piece *p);
// tree_first returns the piece that starts first, of those that overlap r.
struct piece *tree_first(struct range r);
size_t tree_count_aside(void);
void tree_clear(void);

// pins.c. The lock guards the tree, the pins and all moves.
bool anything_pinned(void);
// lock_if_pinned takes the lock if a page of r is pinned, and reports whether it did.
bool lock_if_pinned(struct range r);
void unlock_pins(void);
// new_piece adds a copy of a piece to its pin, and not to the tree. It returns NULL if there is no memory.
struct piece *new_piece(const struct piece *like);
// unmap_unpinned frees the pages of r that no MR has.
void unmap_unpinned(struct range r);

// While mremap moves pinned pages, the daemon may still use their old addresses, so no other thread may be given those.
// mapping_call makes a system call that may take free addresses, outside such times. The other two need the lock.
long mapping_call(long number, const long args[6]);
void hold_mapping_calls(void);
void resume_mapping_calls(void);

// move.c. These need the lock.
// set_aside keeps the pinned pages of r, which lies in m, from a call that unmaps or discards all of doomed.
// by_copy leaves the pages themselves where they are.
void set_aside(struct range r, const struct mapping *m, struct range doomed, uint8_t taker, bool by_copy);
// alias gives the daemon a mapping of its own of the pinned pages of r, which lies in one shared mapping.
void alias(struct range r);
// remap_pinned is an mremap that moves r to the fixed address *to, or anywhere if to is NULL.
long remap_pinned(struct range r, size_t new_size, long flags, const uintptr_t *to, uint8_t taker);

// calls.c
// intercept makes any system call, and keeps pinned pages from it.
long intercept(long number, const long args[6]);
// take sets aside the pinned pages of r, before they are unmapped. It needs the lock.
void take(struct range r, uint8_t taker, bool by_copy);

// sanitizer.c
void watch_sanitizer(void);

#pragma GCC visibility pop
