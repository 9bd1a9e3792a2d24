// Asking the kernel what is mapped at an address.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "private.h"

// The argument of PROCMAP_QUERY, from Linux 6.11.
struct query {
	uint64_t size, flags, addr;
	uint64_t start, end, rights, page_size, offset, inode;
	uint64_t unused[4];
};

enum { QUERY_READABLE = 0x01, QUERY_SHARED = 0x08, QUERY_OR_NEXT = 0x10 };

// parse reads "START-END RIGHTS OFFSET MAJOR:MINOR INODE".
static struct mapping parse(char *text)
{
	struct mapping m;
	m.range.start = strtoul(text, &text, 16);
	m.range.end = strtoul(text + 1, &text, 16);
	m.readable = text[1] == 'r';
	m.shared = text[4] == 's';
	m.offset = strtoul(text + 5, &text, 16);
	strtoul(text, &text, 16);
	strtoul(text + 1, &text, 16);
	m.inode = strtoul(text, NULL, 10);
	return m;
}

static bool scan(long fd, uintptr_t addr, struct mapping *found)
{
	char block[1024] = "", line[128]; // enough for all of a line but the file's name
	size_t used = 0;
	for (long count; (count = KERNEL(SYS_read, fd, (long)block, sizeof block)) > 0;)
		for (long i = 0; i < count; i++) {
			if (block[i] != '\n') {
				if (used < sizeof line - 1)
					line[used++] = block[i];
				continue;
			}
			line[used] = 0;
			used = 0;
			*found = parse(line);
			if (found->range.end > addr)
				return true;
		}
	return false;
}

bool find_mapping(uintptr_t addr, struct mapping *found)
{
	// /proc/self has no mappings once the first thread has ended.
	long fd = KERNEL(SYS_openat, AT_FDCWD, (long)"/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	if (failed(fd))
		return false;
	struct query q = {.size = sizeof q, .flags = QUERY_OR_NEXT, .addr = addr};
	bool known = KERNEL(SYS_ioctl, fd, _IOWR('f', 17, struct query), (long)&q) == 0;
	if (known)
		*found = (struct mapping){{q.start, q.end}, q.offset, q.inode, q.rights & QUERY_READABLE, q.rights & QUERY_SHARED};
	else
		known = scan(fd, addr, found);
	KERNEL(SYS_close, fd);
	return known;
}
