// Pages are unmapped and moved while requests on them are in flight, and while other threads take the addresses that they leave.
#include "pinning.h"

enum { SIZE = 256 << 10, ROUNDS = 200, REQUESTS = 8 };

static bool done;

static void *take_addresses(void *unused)
{
	while (!__atomic_load_n(&done, __ATOMIC_RELAXED)) {
		char *memory = pages(SIZE / PAGE);
		sched_yield();
		for (size_t i = 0; i < SIZE; i += 16 * PAGE)
			EXPECT(!memory[i], "a request has written to another thread's new mapping");
		ZERO(munmap(memory, SIZE));
	}
	return unused;
}

static void round_of(struct pair p, struct ibv_mr *local, enum ibv_wr_opcode op, bool moves)
{
	struct held h = hold(p, pages(SIZE / PAGE + 1), SIZE);
	bool writes = op == IBV_WR_RDMA_WRITE;
	memset(local->addr, PEERS, SIZE);
	// Each request has its own part, so none can make up for another.
	for (int i = 0; i < REQUESTS; i++) {
		struct ibv_mr here = {.addr = (char *)local->addr + i * (SIZE / REQUESTS), .lkey = local->lkey};
		ZERO(post(p.a, op, &here, SIZE / REQUESTS, &(struct ibv_mr){.addr = h.memory + i * (SIZE / REQUESTS), .rkey = h.mr->rkey}, 0));
	}
	char *moved = moves ? mremap(h.memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE) : NULL;
	MUST(moves ? moved != MAP_FAILED : munmap(h.memory, SIZE) == 0);
	for (int i = 0; i < REQUESTS; i++)
		EXPECT(completion(p.a->send_cq, PATIENCE) == IBV_WC_SUCCESS, "a request in flight gives %s", said(last_wc.status));
	if (writes) {
		memset(local->addr, 0, SIZE);
		MUST(run(p.a, IBV_WR_RDMA_READ, local, SIZE, h.mr) == IBV_WC_SUCCESS);
	}
	EXPECT(all_are(local->addr, SIZE, writes ? PEERS : OLD), "a %s in flight has missed the pages", writes ? "write" : "read");
	EXPECT(!moves || all_are(moved, SIZE, writes ? PEERS : OLD), "the program does not see what was written as the pages moved");
	ZERO(ibv_dereg_mr(h.mr));
	ZERO(munmap(h.memory + SIZE, PAGE));
	if (moves)
		ZERO(munmap(moved, 2 * SIZE));
}

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct ibv_mr *local = hold(p, pages(SIZE / PAGE), SIZE).mr;
	pthread_t thread;
	ZERO(pthread_create(&thread, NULL, take_addresses, NULL));
	for (int i = 0; i < ROUNDS; i++)
		round_of(p, local, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, i / 2 % 2);
	__atomic_store_n(&done, true, __ATOMIC_RELAXED);
	pthread_join(thread, NULL);
	PASS("requests in flight find the pages");
}
