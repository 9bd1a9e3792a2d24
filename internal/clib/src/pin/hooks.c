// Diverting the C library's memory calls to intercept.
//
// free, realloc and the trimming of a heap call munmap and its kin inside the C library, where no preloaded symbol can replace
// them. So each of those functions gets a jump written over its first instruction. UCX, Open MPI and libfabric do the same, before
// or after this. Their jumps win, and their replacements call syscall, which is diverted too.
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

#include "private.h"

extern void *__curbrk; // where glibc's sbrk takes the heap to end

static long as_libc(long result)
{
	if (!failed(result))
		return result;
	errno = (int)-result;
	return -1;
}

#define DIVERTED(number, ...) as_libc(intercept(number, (const long[6]){__VA_ARGS__}))

// On both processors, variadic integers travel as fixed ones do.
static long new_syscall(long number, long a, long b, long c, long d, long e, long f) { return DIVERTED(number, a, b, c, d, e, f); }
static long new_mmap(long addr, long size, int rights, int flags, int fd, long offset) { return DIVERTED(SYS_mmap, addr, size, rights, flags, fd, offset); }
static long new_munmap(long addr, long size) { return DIVERTED(SYS_munmap, addr, size); }
static long new_madvise(long addr, long size, int advice) { return DIVERTED(SYS_madvise, addr, size, advice); }
static long new_mprotect(long addr, long size, int rights) { return DIVERTED(SYS_mprotect, addr, size, rights); }
static long new_shmat(int id, long addr, int flags) { return DIVERTED(SYS_shmat, id, addr, flags); }
static long new_shmdt(long addr) { return DIVERTED(SYS_shmdt, addr); }

static long new_mremap(long addr, long size, long new_size, int flags, long to)
{
	return DIVERTED(SYS_mremap, addr, size, new_size, flags, flags & (MREMAP_FIXED | REMAP_DONTUNMAP) ? to : 0);
}

static long new_brk(long end)
{
	__curbrk = (void *)intercept(SYS_brk, (const long[6]){end});
	return as_libc((uintptr_t)__curbrk < (uintptr_t)end ? -ENOMEM : 0);
}

enum { LONGEST_JUMP = 16 };

// The short jump is preferred: a thread that is inside the function meanwhile is past its first few bytes.
#if defined(__x86_64__)
static size_t encode_jump(unsigned char *code, uintptr_t from, uintptr_t to)
{
	int64_t distance = (int64_t)(to - (from + 5));
	if (distance == (int32_t)distance) {
		code[0] = 0xe9; // jmp rel32
		memcpy(code + 1, &distance, 4);
		return 5;
	}
	memcpy(code, "\xff\x25\0\0\0\0", 6); // jmp *0(%rip)
	memcpy(code + 6, &to, 8);
	return 14;
}

static bool is_diverted(const unsigned char *code)
{
	if (memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0) // endbr64
		code += 4;
	// A jump, or the movabs into rax or r11 that comes before one.
	return code[0] == 0xe9 || memcmp(code, "\xff\x25", 2) == 0 || memcmp(code, "\x48\xb8", 2) == 0 || memcmp(code, "\x49\xbb", 2) == 0;
}

static bool has_breakpoint(const unsigned char *code) { return memchr(code, 0xcc, 5); } // int3, where the short jump would go

// mov $SYS_munmap, %eax; syscall; cmp $-4095, %rax; jae .+3; ret
static const unsigned char munmap_code[] = {0xb8, SYS_munmap, 0, 0, 0, 0x0f, 0x05, 0x48, 0x3d, 0x01, 0xf0, 0xff, 0xff, 0x73, 0x01, 0xc3};
#else
static size_t encode_jump(unsigned char *code, uintptr_t from, uintptr_t to)
{
	int64_t words = (int64_t)(to - from) / 4;
	if (words >= -(1 << 25) && words < 1 << 25) {
		memcpy(code, &(uint32_t){0x14000000 | (words & 0x3ffffff)}, 4); // b
		return 4;
	}
	memcpy(code, (uint32_t[]){0x58000050, 0xd61f0200}, 8); // ldr x16, .+8; br x16
	memcpy(code + 8, &to, 8);
	return 16;
}

static bool is_diverted(const unsigned char *code)
{
	uint32_t words[6]; // room for a bti, an address in four parts, and a br
	memcpy(words, code, sizeof words);
	for (size_t i = 0; i < sizeof words / sizeof *words; i++)
		if ((words[i] & 0xfffffc1f) == 0xd61f0000)
			return true;
	return (words[0] & 0xfc000000) == 0x14000000;
}

static bool has_breakpoint(const unsigned char *code) { return (*(const uint32_t *)code & 0xffe0001f) == 0xd4200000; } // brk

// mov x8, #SYS_munmap; svc #0; cmn x0, #4095; b.cs .+8; ret
static const uint32_t munmap_code[] = {0xd2800008 | SYS_munmap << 5, 0xd4000001, 0xb13ffc1f, 0x54000042, 0xd65f03c0};
#endif

static bool overwrite(unsigned char *code, const unsigned char *jump, size_t size)
{
	struct range text = {page_down((uintptr_t)code), page_up((uintptr_t)code + size)};
	if (KERNEL(SYS_mprotect, text.start, size_of(text), PROT_READ | PROT_WRITE | PROT_EXEC) == 0) {
		memcpy(code, jump, size);
		__builtin___clear_cache((char *)code, (char *)code + size);
		KERNEL(SYS_mprotect, text.start, size_of(text), PROT_READ | PROT_EXEC);
		return true;
	}
	// SELinux and systemd's MemoryDenyWriteExecute refuse writable code, but let a process write it as a debugger does.
	long fd = KERNEL(SYS_openat, AT_FDCWD, (long)"/proc/thread-self/mem", O_WRONLY | O_CLOEXEC);
	if (failed(fd))
		return false;
	bool written = KERNEL(SYS_pwrite64, fd, (long)jump, size, (long)code) == (long)size;
	KERNEL(SYS_close, fd);
	return written;
}

static const char *why_unpinned;

const char *softhca_why_unpinned(void) { return why_unpinned; }

static void divert(unsigned char *code, void *replacement)
{
	unsigned char jump[LONGEST_JUMP];
	// When the debugger put back the byte that it has saved, the jump would become another instruction.
	if (has_breakpoint(code))
		why_unpinned = "a debugger had a breakpoint on one of the C library's memory calls before the program started";
	else if (!overwrite(code, jump, encode_jump(jump, (uintptr_t)code, (uintptr_t)replacement)))
		why_unpinned = "the system's security policy keeps the process from changing its own code";
}

// dlclose uses the dynamic loader's own munmap, which has no symbol, and so is found by its instructions.
static unsigned char *find_loaders_munmap(void)
{
	const char *base = (const char *)getauxval(AT_BASE);
	const ElfW(Ehdr) *header = (const void *)base;
	for (int i = 0; header && i < header->e_phnum; i++) {
		const ElfW(Phdr) *segment = (const ElfW(Phdr) *)(base + header->e_phoff) + i;
		if (segment->p_type == PT_LOAD && segment->p_flags == (PF_R | PF_X))
			return memmem(base + segment->p_vaddr, segment->p_filesz, munmap_code, sizeof munmap_code);
	}
	return NULL;
}

__attribute__((constructor)) static void divert_all(void)
{
	static const struct {
		const char *name;
		void *replacement;
	} calls[] = {
		{"syscall", new_syscall}, {"mmap", new_mmap}, {"munmap", new_munmap}, {"mremap", new_mremap}, {"madvise", new_madvise},
		{"mprotect", new_mprotect}, {"brk", new_brk}, {"shmat", new_shmat}, {"shmdt", new_shmdt},
	};
	int saved = errno;
	// By name alone, a sanitizer's wrappers would be found, which the C library itself does not call.
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
		unsigned char *code = libc ? dlsym(libc, calls[i].name) : NULL;
		if (!code)
			why_unpinned = "the program's C library is not glibc";
		else if (!is_diverted(code))
			divert(code, calls[i].replacement);
	}
	unsigned char *loaders_munmap = find_loaders_munmap();
	if (loaders_munmap)
		divert(loaders_munmap, new_munmap);
	errno = saved;
}
