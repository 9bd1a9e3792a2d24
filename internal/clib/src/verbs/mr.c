// Memory regions.
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../pin/pin.h"
#include "objects.h"

// From Linux 5.14, and not yet in every C library's headers.
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

struct mr {
	struct ibv_mr ibv;
	uint64_t iova;
	unsigned access;
	size_t vendor_zeros[4]; // vendor libraries look just past the public part
	struct pin *pin; // NULL if it is on demand, or empty
};

// touch has the kernel read the word at a page's start, or atomically add 0 to it.
static bool touch(uintptr_t page, bool writable)
{
	long op = writable ? FUTEX_WAKE_OP_PRIVATE : FUTEX_CMP_REQUEUE_PRIVATE;
	return syscall(SYS_futex, page, op, 0, 0, page, writable ? FUTEX_OP(FUTEX_OP_ADD, 0, 0, 0) : 0) >= 0 || errno != EFAULT;
}

// populate faults pages in, and reports whether all are mapped with the right asked for.
static bool populate(uintptr_t start, size_t length, bool writable)
{
	uintptr_t size = getpagesize(), end = start + length, page = start & -size;
	if (end < start)
		return false;
	if (!length || madvise((void *)page, end - page, writable ? POPULATE_WRITE : POPULATE_READ) == 0)
		return true;
	// An older kernel refuses that advice for any memory.
	for (; page < end; page += size)
		if (!touch(page, writable))
			return false;
	return true;
}

static struct ctl_keys keys_of(const struct ibv_mr *mr) { return (struct ctl_keys){mr->lkey, mr->rkey}; }

static int check_pages(const char *verb, const struct mr *mr)
{
	bool writable = mr->access & IBV_ACCESS_LOCAL_WRITE;
	if (mr->access & IBV_ACCESS_ON_DEMAND || populate((uintptr_t)mr->ibv.addr, mr->ibv.length, writable))
		return 0;
	return hca_refuse(connection_of(mr->ibv.context), verb, EFAULT, "%zu B at %p are not all mapped and %s", mr->ibv.length, mr->ibv.addr,
			  writable ? "writable, as IBV_ACCESS_LOCAL_WRITE needs" : "readable");
}

static void report_move(void *connection, const struct ctl_move_pages *move)
{
	int saved = errno; // the program is in the middle of another call
	hca_call(connection, &(struct call){.op = CTL_OP_MOVE_PAGES, REQUEST(*move)});
	errno = saved;
}

// pin_pages holds the pages that are at the region's address now.
static int pin_pages(const char *verb, struct mr *mr, struct ctl_keys keys)
{
	static bool warned;
	struct connection *c = connection_of(mr->ibv.context);
	mr->pin = NULL;
	if (mr->access & IBV_ACCESS_ON_DEMAND || !mr->ibv.length)
		return 0;
	if (softhca_why_unpinned() && !__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
		hca_refuse(c, verb, 0, "regions work, but cannot keep pages that are unmapped, because %s; deregister memory before freeing it",
			   softhca_why_unpinned());
	mr->pin = softhca_pin(c, report_move, keys, (uintptr_t)mr->ibv.addr, mr->ibv.length);
	return mr->pin ? 0 : hca_refuse(c, verb, ENOMEM, "there is no memory for the record of its pages; see \"ulimit -v\"");
}

// put_in_force gives mr keys, or ends the region whose keys it has already.
static int put_in_force(const char *verb, struct mr *mr, bool same_pages)
{
	struct context *c = context_of(mr->ibv.context);
	struct ctl_keys keys = keys_of(&mr->ibv);
	struct ctl_reg_mr request = {
		.region = {.addr = mr->iova, .length = mr->ibv.length, .backing = (uintptr_t)mr->ibv.addr, .pd = mr->ibv.pd->handle, .access = mr->access},
		.replaces = keys, .in_place = keys.lkey != 0, .same_pages = same_pages,
	};
	int error = hca_pass_memory(c, verb);
	if (error || (error = hca_call(&c->connection, &(struct call){verb, CTL_OP_REG_MR, REQUEST(request), REPLY(keys)})))
		return error;
	mr->ibv.handle = mr->ibv.lkey = keys.lkey;
	mr->ibv.rkey = keys.rkey;
	return 0;
}

static int withdraw(const char *verb, const struct ibv_mr *mr)
{
	struct connection *c = connection_of(mr->context);
	struct ctl_keys keys = {mr->handle, mr->rkey}; // as on Linux, the handle names it
	char words[MAX_WORDS];
	int error = hca_call(c, &(struct call){.op = CTL_OP_DEREG_MR, REQUEST(keys), .words = words});
	return error && !hca_lost(c) ? hca_refuse(c, verb, error, "%s", words) : 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	struct mr *mr = calloc(1, sizeof *mr);
	if (!mr)
		return NULL;
	*mr = (struct mr){.ibv = {.context = pd->context, .pd = pd, .addr = addr, .length = length}, .iova = iova, .access = access};
	const char *verb = "ibv_reg_mr";
	// The daemon judges the rights and the size first, so a huge region is refused before its pages are touched.
	int error = put_in_force(verb, mr, false);
	if (!error && ((error = check_pages(verb, mr)) || (error = pin_pages(verb, mr, keys_of(&mr->ibv)))))
		withdraw(verb, &mr->ibv);
	if (error) {
		free(mr);
		return hca_null(error);
	}
	return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	int error = withdraw(__func__, mr);
	if (error)
		return error;
	struct mr *whole = container_of(mr, struct mr, ibv);
	if (connection_of(mr->context)->fd >= 0) // in a forked child the pin is the parent's
		softhca_unpin(whole->pin);
	free(whole);
	return 0;
}

// The region keeps its keys, since peers go on using them, and a call that fails changes nothing.
int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct mr *old = container_of(mr, struct mr, ibv), next = *old;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		next.ibv.addr = addr;
		next.ibv.length = length;
		next.iova = (uintptr_t)addr;
	}
	if (flags & IBV_REREG_MR_CHANGE_PD)
		next.ibv.pd = pd;
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		next.access = access;
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || !next.ibv.pd || (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		REFUSE(connection_of(mr->context), EINVAL, "the flags are %#x, and must name just what is given", (unsigned)flags);
		return IBV_REREG_MR_ERR_INPUT;
	}
	// As on mlx5, it keeps its pages unless it needs others, or needs them writable.
	bool same_pages = !(flags & IBV_REREG_MR_CHANGE_TRANSLATION) && !((old->access ^ next.access) & IBV_ACCESS_ON_DEMAND) &&
			  !(~old->access & next.access & IBV_ACCESS_LOCAL_WRITE);
	if (!same_pages && (check_pages(__func__, &next) || pin_pages(__func__, &next, keys_of(mr))))
		return IBV_REREG_MR_ERR_CMD;
	int error = put_in_force(__func__, &next, same_pages);
	if (!same_pages)
		softhca_unpin(error ? next.pin : old->pin);
	if (error)
		return IBV_REREG_MR_ERR_CMD;
	*old = next;
	return 0;
}

int hca_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *list, uint32_t count)
{
	const char *verb = "ibv_advise_mr";
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return hca_refuse(connection_of(pd->context), verb, EOPNOTSUPP, "advice %d is not known", advice);
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return hca_refuse(connection_of(pd->context), verb, EINVAL, "the flags %#x are not known", flags);
	for (uint32_t i = 0; i < count && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT; i++)
		if (!populate(list[i].addr, list[i].length, advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE) && flags)
			return hca_refuse(connection_of(pd->context), verb, EFAULT, "entry %u is not all mapped", i);
	return 0;
}
