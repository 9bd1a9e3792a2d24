// What each system call does to pinned pages. Pages are taken only from a call that the kernel is going to accept.
#include <sys/shm.h>

#include "private.h"

// pages returns the range that a call's address and length name, or an empty one if the kernel will refuse them.
static struct range pages(uintptr_t addr, size_t length)
{
	return addr == page_down(addr) && addr + length < -page_size() ? (struct range){addr, page_up(addr + length)} : (struct range){0, 0};
}

// Only a shared page can be mapped a second time.
static bool is_shared(uintptr_t page)
{
	long again = KERNEL(SYS_mremap, page, 0, page_size(), MREMAP_MAYMOVE);
	if (!failed(again))
		KERNEL(SYS_munmap, again, page_size());
	return !failed(again);
}

// probe_mapping describes the start of r without /proc, as when descriptors have run out. Nothing says where a mapping ends,
// so a shared page is taken for a whole one, and private pages for those of a file, which are copied.
static struct mapping probe_mapping(struct range r)
{
	struct mapping m = {.range = {r.start, r.start + page_size()}, .inode = 1, .shared = is_shared(r.start)};
	while (!m.shared && m.range.end < r.end && !is_shared(m.range.end))
		m.range.end += page_size();
	return m;
}

// next_part gives the first part of rest that has pinned pages and lies in one mapping, and cuts it off rest.
static bool next_part(struct range *rest, struct range *part, struct mapping *m)
{
	const struct piece *p = tree_first(*rest);
	if (!p)
		return false;
	*part = (struct range){common(p->range, *rest).start, rest->end};
	if (!find_mapping(part->start, m) || m->range.start >= rest->end)
		*m = probe_mapping(common(p->range, *rest));
	*part = common(*part, m->range);
	rest->start = part->end;
	return true;
}

void take(struct range r, uint8_t taker, bool by_copy)
{
	struct mapping m;
	for (struct range rest = r, part; next_part(&rest, &part, &m);)
		set_aside(part, &m, r, taker, by_copy);
}

// is_malloc_block reports whether glibc's malloc has mapped r for one block. That only chooses the words of an explanation.
static bool is_malloc_block(struct range r)
{
	enum { IS_MMAPPED = 2 };
	struct mapping m;
	const size_t *header = (const size_t *)r.start;
	return find_mapping(r.start, &m) && m.range.start <= r.start && m.readable && !m.inode && header[0] == 0 &&
	       header[1] == (size_of(r) | IS_MMAPPED);
}

static long call_and_unlock(long number, const long args[6])
{
	long result = kernel_call(number, args);
	unlock_pins();
	return result;
}

static long on_munmap(const long args[6])
{
	struct range r = pages(args[0], args[1]);
	if (!lock_if_pinned(r))
		return kernel_call(SYS_munmap, args);
	take(r, is_malloc_block(r) ? CTL_TAKEN_BY_FREE : CTL_TAKEN_BY_MUNMAP, false);
	return call_and_unlock(SYS_munmap, args);
}

// replace makes a call that maps over r, for which the lock is held. trial is the result of the same call at any free address.
static long replace(struct range r, long trial, long number, const long args[6], uint8_t taker)
{
	if (!failed(trial))
		KERNEL(SYS_munmap, trial, size_of(r));
	if (failed(trial) && trial != -ENOMEM) { // the real call needs no further room
		unlock_pins();
		return trial;
	}
	take(r, taker, false);
	return call_and_unlock(number, args);
}

static long on_mmap(const long args[6])
{
	enum { NOREPLACE = 0x100000 };
	struct range r = pages(args[0], args[1]);
	if ((args[3] & (MAP_FIXED | NOREPLACE)) != MAP_FIXED || !lock_if_pinned(r))
		return mapping_call(SYS_mmap, args);
	long trial = KERNEL(SYS_mmap, 0, args[1], args[2], args[3] & ~(MAP_FIXED | MAP_POPULATE | MAP_LOCKED), args[4], args[5]);
	return replace(r, trial, SYS_mmap, args, CTL_TAKEN_BY_MMAP);
}

static long on_shmat(const long args[6])
{
	struct shmid_ds segment = {.shm_segsz = 0};
	if (args[2] & SHM_REMAP)
		KERNEL(SYS_shmctl, args[0], IPC_STAT, (long)&segment);
	struct range r = pages(args[2] & SHM_RND ? (long)page_down(args[1]) : args[1], segment.shm_segsz);
	if (!lock_if_pinned(r))
		return mapping_call(SYS_shmat, args);
	return replace(r, KERNEL(SYS_shmat, args[0], 0, args[2] & ~SHM_REMAP), SYS_shmat, args, CTL_TAKEN_BY_SHMAT);
}

// shmdt detaches each part of the segment that still lies at its offset from the address given.
static long on_shmdt(const long args[6])
{
	uintptr_t addr = args[0];
	struct mapping m;
	struct shmid_ds segment = {.shm_segsz = 0};
	// The inode of a segment is its identifier.
	if (anything_pinned() && find_mapping(addr, &m) && m.shared && m.range.start - addr == m.offset)
		KERNEL(SYS_shmctl, m.inode, IPC_STAT, (long)&segment);
	struct range r = pages(addr, segment.shm_segsz);
	if (!lock_if_pinned(r))
		return kernel_call(SYS_shmdt, args);
	uint64_t inode = m.inode;
	for (struct range rest = r, part; next_part(&rest, &part, &m);)
		if (m.inode == inode && m.range.start - addr == m.offset)
			set_aside(part, &m, r, CTL_TAKEN_BY_SHMDT, false);
	return call_and_unlock(SYS_shmdt, args);
}

static long on_brk(const long args[6])
{
	struct range r = {page_up(args[0]), args[0] && anything_pinned() ? page_up(KERNEL(SYS_brk, 0)) : 0};
	if (!lock_if_pinned(r))
		return kernel_call(SYS_brk, args);
	if (KERNEL(SYS_msync, r.start, size_of(r), MS_ASYNC) == 0) // else there is a hole, so the address is below the heap
		take(r, CTL_TAKEN_BY_BRK, false);
	return call_and_unlock(SYS_brk, args);
}

static bool is_locked(struct range r) { return KERNEL(SYS_msync, r.start, size_of(r), MS_ASYNC | MS_INVALIDATE) == -EBUSY; }

static long on_madvise(const long args[6])
{
	int advice = (int)args[2];
	struct range r = pages(args[0], args[1]);
	bool discards = advice == MADV_DONTNEED || advice == ADVISE_DONTNEED_LOCKED || advice == ADVISE_GUARD_INSTALL || advice == MADV_REMOVE;
	if ((!discards && advice != MADV_FREE) || !lock_if_pinned(r))
		return kernel_call(SYS_madvise, args);

	long result = KERNEL(SYS_madvise, r.start, 0, advice); // refuses advice that this kernel does not know
	if (advice == MADV_FREE) {
		// Linux never reclaims a pinned page, so the advice holds only for the pages around them.
		for (const struct piece *p; !result && !is_empty(r); r.start = p ? p->range.end : r.end) {
			p = tree_first(r);
			if (!p || p->range.start > r.start)
				result = KERNEL(SYS_madvise, r.start, (p ? p->range.start : r.end) - r.start, advice);
		}
		unlock_pins();
		return result;
	}
	struct mapping m;
	for (struct range rest = r, part; !result && next_part(&rest, &part, &m);) {
		if (advice != ADVISE_DONTNEED_LOCKED && is_locked((struct range){r.start, part.end}))
			break; // the kernel stops there
		// Only MADV_REMOVE takes the pages of a shared mapping, and it takes them from every mapping.
		if (m.shared == (advice == MADV_REMOVE))
			set_aside(part, &m, r, CTL_TAKEN_BY_MADVISE, m.shared);
		else if (advice == ADVISE_GUARD_INSTALL)
			alias(part);
	}
	return call_and_unlock(SYS_madvise, args);
}

// The daemon reaches protected private pages through /proc/self/mem, which cannot write protected shared ones.
static long on_mprotect(long number, const long args[6])
{
	struct range r = pages(args[0], args[1]);
	if (args[2] & PROT_WRITE || !lock_if_pinned(r))
		return kernel_call(number, args);
	struct mapping m;
	for (struct range rest = r, part; next_part(&rest, &part, &m);)
		if (m.shared)
			alias(part);
	return call_and_unlock(number, args);
}

static bool in_one_mapping(struct range r)
{
	struct mapping m;
	return !find_mapping(r.start, &m) || (m.range.start <= r.start && r.end <= m.range.end);
}

// remap is mremap with the lock held, and with arguments that are well formed.
static long remap(struct range old, size_t new_size, long flags, struct range target)
{
	struct range kept = {old.start, new_size < size_of(old) ? old.start + new_size : old.end};
	bool must_move = flags & (MREMAP_FIXED | REMAP_DONTUNMAP), by_realloc = is_malloc_block(old);
	if (new_size != size_of(old) && (must_move || new_size > size_of(old)) && !in_one_mapping(kept))
		return -EFAULT;
	take(target, CTL_TAKEN_BY_MREMAP, false);
	take((struct range){kept.end, old.end}, by_realloc ? CTL_TAKEN_BY_REALLOC : CTL_TAKEN_BY_MREMAP, false);
	if (!tree_first(kept))
		return KERNEL(SYS_mremap, old.start, size_of(old), new_size, flags, target.start);
	if (!must_move) {
		long in_place = KERNEL(SYS_mremap, old.start, size_of(old), new_size, 0);
		if (in_place != -ENOMEM || !(flags & MREMAP_MAYMOVE))
			return in_place;
	}
	// A program that calls mremap knows that its pages move. After realloc the old pointer is dead, and so is an MR of it.
	long result = remap_pinned(kept, new_size, flags, flags & MREMAP_FIXED ? &target.start : NULL, by_realloc ? CTL_TAKEN_BY_REALLOC : CTL_TAKEN_BY_NONE);
	if (!failed(result) && kept.end < old.end)
		KERNEL(SYS_munmap, kept.end, old.end - kept.end);
	return result;
}

static long on_mremap(const long args[6])
{
	long flags = (int)args[3];
	size_t new_size = page_up(args[2]);
	struct range old = pages(args[0], args[1]), target = pages(args[4], flags & MREMAP_FIXED ? new_size : 0);
	bool refused = !old.start || !new_size || flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_DONTUNMAP) ||
		       (flags & (MREMAP_FIXED | REMAP_DONTUNMAP) && !(flags & MREMAP_MAYMOVE)) ||
		       (flags & REMAP_DONTUNMAP && new_size != size_of(old)) ||
		       (flags & MREMAP_FIXED && (is_empty(target) || !is_empty(common(old, target))));
	if (refused || (!lock_if_pinned(old) && !lock_if_pinned(target)))
		return mapping_call(SYS_mremap, args);
	long result = remap(old, new_size, flags, target);
	unlock_pins();
	return result;
}

long intercept(long number, const long args[6])
{
	switch (number) {
	case SYS_mmap:
		return on_mmap(args);
	case SYS_munmap:
		return on_munmap(args);
	case SYS_mremap:
		return on_mremap(args);
	case SYS_madvise:
		return on_madvise(args);
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		return on_mprotect(number, args);
	case SYS_brk:
		return on_brk(args);
	case SYS_shmat:
		return on_shmat(args);
	case SYS_shmdt:
		return on_shmdt(args);
	}
	return kernel_call(number, args);
}
