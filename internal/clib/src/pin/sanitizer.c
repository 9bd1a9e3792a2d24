// The allocators of AddressSanitizer and its kin unmap with system calls of their own, which nothing can divert.
// But they announce each free, and a large block is a mapping by itself, which is unmapped at once or after a quarantine.
#include "private.h"

__attribute__((weak)) int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));
__attribute__((weak)) int __sanitizer_get_ownership(const volatile void *);
__attribute__((weak)) size_t __sanitizer_get_allocated_size(const volatile void *);
__attribute__((weak)) void __asan_init(void);

static void on_malloc(const volatile void *block, size_t size)
{
	(void)block;
	(void)size;
}

static void on_free(const volatile void *block)
{
	enum { LARGEST_SIZE_CLASS = 128 << 10, ASAN_RED_ZONE = 2048 };
	if (!anything_pinned() || !__sanitizer_get_ownership(block))
		return;
	size_t size = __sanitizer_get_allocated_size(block);
	struct range r = {page_down((uintptr_t)block), page_up((uintptr_t)block + size)};
	if (size + (__asan_init ? ASAN_RED_ZONE : 0) <= LARGEST_SIZE_CLASS || !lock_if_pinned(r))
		return;
	take((struct range){r.start, r.start + page_size()}, CTL_TAKEN_BY_FREE, true); // the allocator has yet to read its header there
	take(r, CTL_TAKEN_BY_FREE, false);
	unlock_pins();
}

void watch_sanitizer(void)
{
	if (__sanitizer_install_malloc_and_free_hooks && __sanitizer_get_ownership && __sanitizer_get_allocated_size)
		__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
}
