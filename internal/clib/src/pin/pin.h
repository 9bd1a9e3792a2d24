// Pinning, as libibverbs sees it. The code is in the preloaded library, so that it is in place before the program has threads.
//
// An adapter holds an MR's physical pages, but the daemon reaches them by address. So every call that would unmap, discard or
// move pinned pages is intercepted. The pages are first moved to a mapping of this library's, and the daemon is told where.
#pragma once

#include "../common/layout.h"

// A pin holds the pages of one MR.
struct pin;

// A pin_reporter passes a move to the daemon, and waits for the answer. It may be called from inside malloc.
typedef void pin_reporter(void *device, const struct ctl_move_pages *move);

// softhca_pin returns NULL if there is no memory for the record.
struct pin *softhca_pin(void *device, pin_reporter *report, struct ctl_keys keys, uintptr_t addr, size_t length);
// These come once the daemon has stopped using the pages. They free those that were set aside. pin may be NULL.
void softhca_unpin(struct pin *pin);
void softhca_unpin_device(void *device);

// softhca_why_unpinned returns why the C library's calls could not be intercepted, or NULL.
const char *softhca_why_unpinned(void);
