// Uses one region twice after the call that the argument names has taken its pages, and closes all that it opened.
#include "../pinning.h"

int main(int count, char **arguments)
{
	const char *call = count > 1 ? arguments[1] : "";
	struct pair p = new_pair(open_pd());
	bool allocated = strcmp(call, "free") == 0 || strcmp(call, "realloc") == 0;
	struct held h = hold(p, allocated ? malloc(MIB) : pages(MIB / PAGE), MIB);
	char *volatile block = h.memory;
	if (strcmp(call, "free") == 0)
		free(block);
	else if (strcmp(call, "realloc") == 0)
		block = MUST(realloc(block, MIB / 4));
	else if (strcmp(call, "munmap") == 0 || strcmp(call, "unused") == 0)
		ZERO(munmap(block, MIB));
	else if (strcmp(call, "madvise") == 0)
		ZERO(madvise(block, MIB, MADV_DONTNEED));
	else if (strcmp(call, "mmap") == 0)
		fixed_pages(block, MIB);
	else if (strcmp(call, "mremap") == 0)
		MUST(mremap(block, MIB, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, pages(MIB / PAGE)) != MAP_FAILED);
	else
		ZERO(mprotect(block, MIB, PROT_NONE));
	if (strcmp(call, "unused") != 0)
		check_pages_at(h, MIB / 2, call);

	struct ibv_cq *cqs[] = {p.a->send_cq, p.b->send_cq};
	ZERO(ibv_destroy_qp(p.a) || ibv_destroy_qp(p.b) || ibv_destroy_cq(cqs[0]) || ibv_destroy_cq(cqs[1]));
	ZERO(ibv_dereg_mr(h.mr) || ibv_dereg_mr(p.mr) || ibv_dealloc_pd(p.pd));
	PASS("the requests succeed");
}
