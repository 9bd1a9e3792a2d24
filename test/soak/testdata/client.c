// One end of an RC connection by rdma_cm: client END SEED ADDRESS. See client_test.go for what it says, and how it ends.
// In each round both ends write, read that back, add to a counter, and send.
#include <arpa/inet.h>
#include <inttypes.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE_FD = 3, STATUS_CUT_OFF = 3, SLOT = 128 << 10, REQUESTS = 4 };
enum kind { WRITTEN, SENT };

// The peer can be a round ahead, so there are two of what it fills.
static struct memory {
	uint64_t counter, fetched;
	uint8_t out[2][SLOT], read[SLOT], landing[2][SLOT], received[2][SLOT];
} memory;

static struct region {
	uint64_t address, rkey;
} remote;

static int end;
static uint64_t seed, messages, bytes;
static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static void need(int ok, const char *what)
{
	if (!ok) {
		dprintf(1, "%s failed: %m\n", what);
		_exit(STATUS_CUT_OFF);
	}
}
#define NEED(condition) need(!!(condition), #condition)

static void want(int ok, const char *what, uint64_t round)
{
	if (!ok) {
		dprintf(1, "wrong data: %s of round %" PRIu64 "\n", what, round);
		_exit(1);
	}
	messages++;
}

static uint32_t next(uint64_t *state)
{
	*state = *state * 6364136223846793005u + 1;
	return *state >> 32;
}

// fill makes a message, and returns its size.
static uint32_t fill(uint8_t *room, enum kind kind, int from, uint64_t round)
{
	uint64_t state = seed + 4 * round + 2 * kind + from;
	uint32_t most = SLOT >> next(&state) % 16, size = 1 + next(&state) % most;
	for (uint32_t i = 0; i < size; i++)
		room[i] = next(&state);
	return size;
}

static uint32_t verify(const uint8_t *got, const char *what, enum kind kind, int from, uint64_t round)
{
	static uint8_t expected[SLOT];
	uint32_t size = fill(expected, kind, from, round);
	want(!memcmp(got, expected, size), what, round);
	bytes += size;
	return size;
}

static void swap(const void *own, void *theirs, ssize_t size)
{
	NEED(send(LINE_FD, own, size, MSG_NOSIGNAL) == size);
	NEED(read(LINE_FD, theirs, size) == size);
}

static void *end_with_peer(void *unused)
{
	char byte;
	(void)unused;
	if (read(LINE_FD, &byte, 1) <= 0)
		dprintf(1, "the peer has gone\n");
	_exit(STATUS_CUT_OFF);
}

static void post_receive(uint64_t round)
{
	NEED(!rdma_post_recv(id, NULL, memory.received[round % 2], SLOT, mr));
}

static void connect_ends(const char *address)
{
	struct ibv_qp_init_attr attr = { .cap = { REQUESTS, 2, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST | (end ? 0 : RAI_PASSIVE), .ai_port_space = RDMA_PS_TCP }, *info;
	char port[8] = "0", ignored[8] = "";
	pthread_t watcher;
	if (end)
		swap(ignored, port, sizeof port);
	NEED(!rdma_getaddrinfo(address, port, &hints, &info));
	NEED(!rdma_create_ep(&id, info, NULL, &attr));
	if (!end) {
		NEED(!rdma_listen(id, 1));
		snprintf(port, sizeof port, "%d", ntohs(rdma_get_src_port(id)));
		swap(port, ignored, sizeof port);
	}
	NEED(!pthread_create(&watcher, NULL, end_with_peer, NULL));
	if (!end)
		NEED(!rdma_get_request(id, &id));

	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	NEED(mr = ibv_reg_mr(id->pd, &memory, sizeof memory, access));
	post_receive(0);
	post_receive(1);
	struct region own = { (uintptr_t)&memory, mr->rkey };
	struct rdma_conn_param param = {
		.private_data = &own, .private_data_len = sizeof own,
		.responder_resources = 2, .initiator_depth = 2, .retry_count = 7, .rnr_retry_count = 7,
	};
	if (end)
		NEED(!rdma_connect(id, &param));
	memcpy(&remote, id->event->param.conn.private_data, sizeof remote);
	if (!end)
		NEED(!rdma_accept(id, &param));
}

static uint64_t there(void *own)
{
	return remote.address + ((uintptr_t)own - (uintptr_t)&memory);
}

static void run_round(uint64_t round)
{
	uint8_t *landing = memory.landing[round % 2];
	uint32_t written = fill(memory.out[WRITTEN], WRITTEN, end, round), sent = fill(memory.out[SENT], SENT, end, round);
	struct ibv_sge word = { (uintptr_t)&memory.fetched, 8, mr->lkey };
	struct ibv_send_wr *bad, add = {
		.sg_list = &word, .num_sge = 1, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.wr.atomic = { .remote_addr = there(&memory.counter), .compare_add = 1, .rkey = remote.rkey },
	};
	NEED(!rdma_post_write(id, NULL, memory.out[WRITTEN], written, mr, 0, there(landing), remote.rkey));
	NEED(!rdma_post_read(id, NULL, memory.read, written, mr, 0, there(landing), remote.rkey));
	NEED(!ibv_post_send(id->qp, &add, &bad));
	NEED(!rdma_post_send(id, NULL, memory.out[SENT], sent, mr, 0));

	struct ibv_wc wc;
	for (int i = 0; i <= REQUESTS; i++) {
		NEED((i < REQUESTS ? rdma_get_send_comp(id, &wc) : rdma_get_recv_comp(id, &wc)) == 1);
		need(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
	}
	verify(memory.read, "the read", WRITTEN, end, round);
	verify(landing, "the write", WRITTEN, !end, round);
	uint32_t size = verify(memory.received[round % 2], "the send", SENT, !end, round);
	want(wc.byte_len == size && memory.fetched == round, "the length or the counter", round);
	post_receive(round);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	end = atoi(argv[1]);
	seed = strtoull(argv[2], NULL, 10);
	connect_ends(argv[3]);
	for (uint64_t round = 0;; round++) {
		run_round(round);
		if (round % 4 == 0) {
			dprintf(1, "verified %" PRIu64 " messages of %" PRIu64 " bytes\n", messages, bytes);
			messages = bytes = 0;
			usleep(rand() % 20000);
		}
	}
}
