// The process's pins, and the lock on them.
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>

#include "private.h"

union record {
	struct pin pin;
	struct piece piece;
	union record *next_free;
};

static union record *free_records;
static struct pin *pins;
static long owner; // the pid whose pins these are

static int lock_word; // 0 if free, 1 if held, 2 if a thread may be waiting
static uint64_t holders_signals;

static int mapping_calls; // in progress
static bool mapping_calls_held;

static uint64_t block_signals(void)
{
	uint64_t all = ~0ULL, before = 0;
	KERNEL(SYS_rt_sigprocmask, SIG_BLOCK, (long)&all, (long)&before, sizeof all);
	return before;
}

static void restore_signals(uint64_t before) { KERNEL(SYS_rt_sigprocmask, SIG_SETMASK, (long)&before, 0, sizeof before); }

// Signals are blocked meanwhile, since a handler may call mprotect or munmap.
static void lock_pins(void)
{
	uint64_t before = block_signals();
	int unheld = 0;
	if (!__atomic_compare_exchange_n(&lock_word, &unheld, 1, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
		while (__atomic_exchange_n(&lock_word, 2, __ATOMIC_ACQUIRE))
			KERNEL(SYS_futex, (long)&lock_word, FUTEX_WAIT_PRIVATE, 2);
	holders_signals = before;
}

void unlock_pins(void)
{
	uint64_t before = holders_signals;
	if (__atomic_exchange_n(&lock_word, 0, __ATOMIC_RELEASE) == 2)
		KERNEL(SYS_futex, (long)&lock_word, FUTEX_WAKE_PRIVATE, 1);
	restore_signals(before);
}

bool anything_pinned(void) { return __atomic_load_n(&pins, __ATOMIC_RELAXED); }

// A child made by clone or _Fork has run no fork handler, and must not act for its parent.
static bool is_owner(void) { return KERNEL(SYS_getpid, 0) == __atomic_load_n(&owner, __ATOMIC_RELAXED); }

bool lock_if_pinned(struct range r)
{
	if (is_empty(r) || !anything_pinned() || !is_owner())
		return false;
	lock_pins();
	if (tree_first(r))
		return true;
	unlock_pins();
	return false;
}

long mapping_call(long number, const long args[6])
{
	if (!anything_pinned())
		return kernel_call(number, args);
	// A handler that ran while the call is counted could wait for it, or never return to it.
	uint64_t before = block_signals();
	for (;;) {
		__atomic_add_fetch(&mapping_calls, 1, __ATOMIC_SEQ_CST);
		if (!__atomic_load_n(&mapping_calls_held, __ATOMIC_SEQ_CST) || !is_owner())
			break;
		__atomic_sub_fetch(&mapping_calls, 1, __ATOMIC_SEQ_CST);
		lock_pins();
		unlock_pins();
	}
	long result = kernel_call(number, args);
	__atomic_sub_fetch(&mapping_calls, 1, __ATOMIC_SEQ_CST);
	restore_signals(before);
	return result;
}

void hold_mapping_calls(void)
{
	__atomic_store_n(&mapping_calls_held, true, __ATOMIC_SEQ_CST);
	while (__atomic_load_n(&mapping_calls, __ATOMIC_SEQ_CST) > 0)
		KERNEL(SYS_sched_yield, 0);
}

void resume_mapping_calls(void) { __atomic_store_n(&mapping_calls_held, false, __ATOMIC_SEQ_CST); }

// A child has its own copies of the pages, and none of the mappings that were set aside.
static void forget_in_child(void)
{
	tree_clear();
	pins = NULL;
	free_records = NULL; // another thread may have been changing the list
	lock_word = mapping_calls = 0;
	mapping_calls_held = false;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static void free_record(void *record)
{
	union record *r = record;
	r->next_free = free_records;
	free_records = r;
}

static union record *new_record(void)
{
	enum { AT_A_TIME = 1024 };
	if (!free_records) {
		long block = KERNEL(SYS_mmap, 0, AT_A_TIME * sizeof(union record), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
		if (failed(block))
			return NULL;
		for (int i = 0; i < AT_A_TIME; i++)
			free_record((union record *)block + i);
	}
	union record *r = free_records;
	free_records = r->next_free;
	return r;
}

struct piece *new_piece(const struct piece *like)
{
	struct piece *p = (struct piece *)new_record();
	if (p) {
		*p = *like;
		p->next_of_pin = p->pin->pieces;
		p->pin->pieces = p;
	}
	return p;
}

struct pin *softhca_pin(void *device, pin_reporter *report, struct ctl_keys keys, uintptr_t addr, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, watch_sanitizer);
	struct range pages = {page_down(addr), page_up(addr + length)};
	lock_pins();
	struct pin *pin = (struct pin *)new_record();
	if (pin)
		*pin = (struct pin){.device = device, .report = report, .keys = keys, .next = pins};
	if (pin && !new_piece(&(struct piece){.range = pages, .origin = pages.start, .state = IN_PLACE, .pin = pin})) {
		free_record(pin);
		pin = NULL;
	}
	if (pin) {
		tree_insert(pin->pieces);
		if (pins)
			pins->previous = pin;
		__atomic_store_n(&owner, KERNEL(SYS_getpid, 0), __ATOMIC_RELAXED);
		__atomic_store_n(&pins, pin, __ATOMIC_RELAXED);
	}
	unlock_pins();
	return pin;
}

void unmap_unpinned(struct range r)
{
	while (!is_empty(r)) {
		const struct piece *other = tree_first(r);
		uintptr_t end = other ? other->range.start : r.end;
		if (end > r.start)
			KERNEL(SYS_munmap, r.start, end - r.start);
		r.start = other ? other->range.end : r.end;
	}
}

static void release(struct pin *pin)
{
	for (struct piece *p = pin->pieces, *next; p; p = next) {
		next = p->next_of_pin;
		if (p->state != GONE)
			tree_remove(p);
		if (p->state == ASIDE)
			unmap_unpinned(p->range);
		free_record(p);
	}
	if (pin->next)
		pin->next->previous = pin->previous;
	__atomic_store_n(pin->previous ? &pin->previous->next : &pins, pin->next, __ATOMIC_RELAXED);
	free_record(pin);
}

void softhca_unpin(struct pin *pin)
{
	if (!pin)
		return;
	lock_pins();
	release(pin);
	unlock_pins();
}

void softhca_unpin_device(void *device)
{
	lock_pins();
	for (struct pin *pin = pins, *next; pin; pin = next) {
		next = pin->next;
		if (pin->device == device)
			release(pin);
	}
	unlock_pins();
}
