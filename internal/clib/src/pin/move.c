// Moving pinned pages while the daemon may be using them.
//
// The daemon never waits for a client, so it must find the pages at every moment of a move:
//  1. The destination is reserved with a mapping that no access can reach.
//  2. The daemon is told to expect the pages there. It then tries the destination before and after each access to the source.
//  3. One mremap moves them. Their old addresses are not given to anything else yet.
//  4. The daemon is told that they have arrived.
#include "private.h"

// A run is the pieces, out of the tree, that one system call moves.
struct run {
	struct range range;
	struct piece *pieces;
};

static void report(const struct piece *p, struct range part, uint8_t step, uintptr_t to, uint8_t taker)
{
	p->pin->report(p->pin->device, &(struct ctl_move_pages){
		.start = p->origin + (part.start - p->range.start), .length = size_of(part), .to = to,
		.keys = p->pin->keys, .step = step, .taker = p->state == ASIDE ? CTL_TAKEN_BY_NONE : taker,
	});
}

// report_run tells the daemon of one step in the move of a run to the address to.
static void report_run(const struct run *run, uint8_t step, uintptr_t to, uint8_t taker)
{
	enum { COPY_STEP = 1 << 20 }; // the daemon serves nobody else during a copy
	for (const struct piece *p = run->pieces; p; p = p->next_of_run) {
		if (p->state == ALIASED) {
			if (taker != CTL_TAKEN_BY_NONE)
				report(p, p->range, CTL_MOVE_NOT_MADE, 0, taker);
			continue;
		}
		size_t most = step == CTL_MOVE_BY_COPY ? COPY_STEP : size_of(p->range);
		for (uintptr_t at = p->range.start; at < p->range.end; at += most)
			report(p, common(p->range, (struct range){at, at + most}), step, to + (at - run->range.start), taker);
	}
}

// leave_behind puts a part of a piece back in the tree. Without memory for its record, the MR loses those pages.
static void leave_behind(const struct piece *p, struct range part)
{
	if (is_empty(part))
		return;
	struct piece *rest = new_piece(p);
	if (!rest) {
		report(p, part, CTL_MOVE_LOST, 0, CTL_TAKEN_BY_NONE);
		return;
	}
	rest->origin += part.start - p->range.start;
	rest->range = part;
	tree_insert(rest);
}

// join_run takes the part of a piece that lies within limits out of the tree.
static void join_run(struct run *run, struct piece *p, struct range limits)
{
	struct range part = common(p->range, limits);
	tree_remove(p);
	leave_behind(p, (struct range){p->range.start, part.start});
	leave_behind(p, (struct range){part.end, p->range.end});
	p->origin += part.start - p->range.start;
	p->range = part;
	p->next_of_run = run->pieces;
	run->pieces = p;
	if (part.end > run->range.end)
		run->range.end = part.end;
}

// next_run takes the first pinned pages of rest, with all of the MRs that overlap them, and cuts those off rest.
static bool next_run(struct range *rest, struct run *run)
{
	struct piece *p = tree_first(*rest);
	if (!p)
		return false;
	*run = (struct run){.range = common(p->range, *rest)};
	for (; p; p = tree_first(run->range))
		join_run(run, p, *rest);
	rest->start = run->range.end;
	return true;
}

static void shift(struct piece *p, uintptr_t distance)
{
	p->range = (struct range){p->range.start + distance, p->range.end + distance};
	tree_insert(p);
}

// map_unlocked is an anonymous mmap that escapes mlockall(MCL_FUTURE), which would fill it and count it against "ulimit -l".
static long map_unlocked(uintptr_t hint, size_t size, long rights, long flags)
{
	long first = KERNEL(SYS_mmap, hint, page_size(), rights, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (failed(first))
		return first;
	KERNEL(SYS_munlock, first, page_size());
	long grown = KERNEL(SYS_mremap, first, page_size(), size, MREMAP_MAYMOVE);
	if (failed(grown))
		KERNEL(SYS_munmap, first, page_size());
	return grown;
}

// reserve maps size bytes that fault for every access, even one through /proc/self/mem: they lie past the end of their file.
static long reserve(size_t size)
{
	long file = map_unlocked(0, page_size() + size, PROT_NONE, MAP_SHARED);
	if (failed(file))
		return file;
	KERNEL(SYS_munmap, file, page_size());
	return file + (long)page_size();
}

// reserve_at replaces whatever is at to with such a mapping.
static long reserve_at(uintptr_t to, size_t size)
{
	long anywhere = reserve(size);
	if (failed(anywhere) || (uintptr_t)anywhere == to)
		return anywhere;
	long placed = KERNEL(SYS_mremap, anywhere, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to);
	if (failed(placed))
		KERNEL(SYS_munmap, anywhere, size);
	return placed;
}

// find_room maps private pages for a run. They are far from the program's mappings if the kernel allows,
// so that the program finds the addresses that it has freed still free.
static long find_room(size_t size, struct range doomed)
{
	const uintptr_t far = 1UL << 45;
	static uintptr_t used;
	const uintptr_t hints[] = {far + used % far, doomed.end, doomed.start - size};
	for (size_t i = 0; i < sizeof hints / sizeof *hints; i++) {
		long room = map_unlocked(hints[i], size, PROT_READ | PROT_WRITE, MAP_PRIVATE);
		if (failed(room))
			return room;
		if (is_empty(common(doomed, (struct range){room, room + size}))) {
			used += size;
			return room;
		}
		KERNEL(SYS_munmap, room, size);
	}
	return -ENOMEM;
}

// Linux before 5.7, gVisor and valgrind lack MREMAP_DONTUNMAP.
static bool can_move(void)
{
	static enum { UNKNOWN, YES, NO } answer;
	if (answer != UNKNOWN)
		return answer == YES;
	uintptr_t size = page_size();
	long pair = KERNEL(SYS_mmap, 0, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (failed(pair))
		return false;
	answer = failed(KERNEL(SYS_mremap, pair, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_DONTUNMAP, pair + size)) ? NO : YES;
	KERNEL(SYS_munmap, pair, 2 * size);
	return answer == YES;
}

// move_private moves anonymous pages to room, and leaves their mapping in place but empty.
static bool move_private(const struct run *run, uintptr_t room)
{
	size_t size = size_of(run->range);
	if (!can_move() || failed(reserve_at(room, size)))
		return false;
	KERNEL(SYS_munlock, run->range.start, size); // or the kernel would unlock the rest of the mapping too
	report_run(run, CTL_MOVE_EXPECTED, room, CTL_TAKEN_BY_NONE);
	if (!failed(KERNEL(SYS_mremap, run->range.start, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_DONTUNMAP, room)))
		return true;
	report_run(run, CTL_MOVE_NOT_MADE, room, CTL_TAKEN_BY_NONE);
	return false;
}

// map_again maps shared pages a second time, at room. The daemon may use either mapping, so it needs no warning.
static bool map_again(const struct run *run, uintptr_t room)
{
	return !failed(KERNEL(SYS_mremap, run->range.start, 0, size_of(run->range), MREMAP_MAYMOVE | MREMAP_FIXED, room));
}

// open_up lets the daemon use pages at full speed, and keeps them from children. Read-only files stay read-only.
static void open_up(uintptr_t room, size_t size)
{
	if (failed(KERNEL(SYS_mprotect, room, size, PROT_READ | PROT_WRITE)))
		KERNEL(SYS_mprotect, room, size, PROT_READ);
	KERNEL(SYS_madvise, room, size, MADV_DONTFORK);
}

// Each move makes a mapping, of which a process may have only about 65,000. Copies that lie side by side share one.
static bool is_better_copied(size_t size)
{
	enum { MOST_MOVES = 1024, SMALL = 1 << 20 };
	return size <= SMALL && tree_count_aside() >= MOST_MOVES;
}

// keep puts a run's pages, or room for a copy of them, at *room, and returns the step that the daemon must hear of.
static uint8_t keep(const struct run *run, const struct mapping *m, struct range doomed, bool by_copy, long *room)
{
	size_t size = size_of(run->range);
	*room = find_room(size, doomed);
	if (failed(*room))
		return CTL_MOVE_LOST;
	if (by_copy || (!m->shared && (m->inode || is_better_copied(size))))
		return CTL_MOVE_BY_COPY;
	if (m->shared ? map_again(run, *room) : move_private(run, *room))
		return CTL_MOVE_MADE;
	KERNEL(SYS_munmap, *room, size);
	return keep(run, m, doomed, true, room);
}

static bool all_aliased(const struct run *run)
{
	for (const struct piece *p = run->pieces; p; p = p->next_of_run)
		if (p->state != ALIASED)
			return false;
	return true;
}

void set_aside(struct range r, const struct mapping *m, struct range doomed, uint8_t taker, bool by_copy)
{
	for (struct run run; next_run(&r, &run);) {
		long room = 0;
		uint8_t step = all_aliased(&run) ? CTL_MOVE_LOST : keep(&run, m, doomed, by_copy, &room);
		if (step != CTL_MOVE_LOST)
			open_up(room, size_of(run.range));
		report_run(&run, step, room, taker);
		for (struct piece *p = run.pieces; p; p = p->next_of_run) {
			p->state = step == CTL_MOVE_LOST || p->state == ALIASED ? GONE : ASIDE;
			if (p->state == ASIDE)
				shift(p, room - run.range.start);
		}
		if (step != CTL_MOVE_LOST)
			unmap_unpinned((struct range){room, room + size_of(run.range)});
	}
}

void alias(struct range r)
{
	for (struct run run; next_run(&r, &run);) {
		size_t size = size_of(run.range);
		long room = all_aliased(&run) ? -EEXIST : find_room(size, run.range);
		bool mapped = !failed(room) && map_again(&run, room);
		if (mapped)
			open_up(room, size);
		for (struct piece *p = run.pieces; p; p = p->next_of_run) {
			struct piece *twin = mapped && p->state == IN_PLACE ? new_piece(p) : NULL;
			if (twin) {
				twin->state = ASIDE;
				shift(twin, room - run.range.start);
				report(twin, twin->range, CTL_MOVE_MADE, twin->range.start, CTL_TAKEN_BY_NONE);
				p->state = ALIASED;
			}
			tree_insert(p);
		}
		if (!failed(room))
			unmap_unpinned((struct range){room, room + size});
	}
}

long remap_pinned(struct range r, size_t new_size, long flags, const uintptr_t *to, uint8_t taker)
{
	// If the target were left free, the kernel could put the reservation partly there, and mremap refuses an overlap.
	bool claimed = to && !failed(KERNEL(SYS_mmap, *to, new_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1));
	long room = to ? reserve_at(*to, new_size) : reserve(new_size);
	if (failed(room)) {
		if (claimed)
			KERNEL(SYS_munmap, *to, new_size); // as an mremap that fails for want of memory leaves it
		return room;
	}
	struct run run = {.range = r};
	for (struct piece *p; (p = tree_first(r));)
		join_run(&run, p, r);
	hold_mapping_calls();
	report_run(&run, CTL_MOVE_EXPECTED, room, CTL_TAKEN_BY_NONE);
	long result = KERNEL(SYS_mremap, r.start, size_of(r), new_size, flags | MREMAP_FIXED, room);
	if (failed(result)) {
		report_run(&run, CTL_MOVE_NOT_MADE, room, CTL_TAKEN_BY_NONE);
		KERNEL(SYS_munmap, room, new_size);
	} else {
		report_run(&run, CTL_MOVE_MADE, room, taker);
	}
	resume_mapping_calls();
	for (struct piece *p = run.pieces; p; p = p->next_of_run)
		shift(p, failed(result) ? 0 : room - r.start);
	return result;
}
