// peer ADDRESS PORT connects there by TCP, and makes the libibverbs calls that it is told to.
// The two addresses of that connection are also the GIDs that it uses.
//
// A command is a line with a word and decimal numbers. Its answer is a line of numbers.
// Any failure ends the program.
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PORT = 1, MEMORY = 2 << 20, DEPTH = 64, MAX_NUMBERS = 12 };
enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

static FILE *in, *out;
static struct ibv_ah_attr path = {.is_global = 1, .port_num = PORT, .grh.hop_limit = 64};
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_ah *ah;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static uint32_t peer_qpn, qkey;

#define MUST(condition) must(!!(condition), #condition)

static void must(int holds, const char *condition)
{
	if (!holds) {
		fprintf(stderr, "peer: failed: %s (errno: %s)\n", condition, strerror(errno));
		exit(1);
	}
}

static void *memory(uint64_t offset, uint64_t length)
{
	MUST(offset <= MEMORY && length <= MEMORY - offset);
	return (char *)mr->addr + offset;
}

static struct ibv_sge entry(uint64_t offset, uint64_t length)
{
	return (struct ibv_sge){.addr = (uintptr_t)memory(offset, length), .length = length, .lkey = mr->lkey};
}

// create TYPE -> QPN ADDRESS RKEY. It replaces the queue pair and its completion queue.
static void create(const uint64_t *n)
{
	if (qp)
		MUST(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
	MUST(cq = ibv_create_cq(pd->context, 2 * DEPTH, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {
		.qp_type = n[0], .send_cq = cq, .recv_cq = cq, .sq_sig_all = 1,
		.cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
	};
	MUST(qp = ibv_create_qp(pd, &attr));
	fprintf(out, "%u %" PRIuPTR " %u", qp->qp_num, (uintptr_t)mr->addr, mr->rkey);
}

// ready PEER_QPN RQ_PSN SQ_PSN MTU QKEY TIMEOUT RNR_RETRY RNR_TIMER RD_ATOMIC
static void ready(const uint64_t *n)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT, .ah_attr = path, .qp_access_flags = REMOTE_ACCESS, .retry_cnt = 7,
		.dest_qp_num = peer_qpn = n[0], .rq_psn = n[1], .sq_psn = n[2], .path_mtu = n[3], .qkey = qkey = n[4],
		.timeout = n[5], .rnr_retry = n[6], .min_rnr_timer = n[7], .max_rd_atomic = n[8], .max_dest_rd_atomic = n[8],
	};
	int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0, IBV_QP_SQ_PSN};
	if (qp->qp_type == IBV_QPT_UD) {
		masks[0] |= IBV_QP_QKEY;
	} else {
		masks[0] |= IBV_QP_ACCESS_FLAGS;
		masks[1] |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (qp->qp_type == IBV_QPT_RC) {
		masks[1] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		masks[2] |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]));
	}
}

// store OFFSET LENGTH, which the bytes follow.
static void store(const uint64_t *n)
{
	MUST(fread(memory(n[0], n[1]), 1, n[1], in) == n[1]);
}

// load OFFSET LENGTH -> the bytes, before an empty answer.
static void load(const uint64_t *n)
{
	MUST(fwrite(memory(n[0], n[1]), 1, n[1], out) == n[1]);
}

// receive OFFSET LENGTH
static void receive(const uint64_t *n)
{
	struct ibv_sge sge = entry(n[0], n[1]);
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
	MUST(!ibv_post_recv(qp, &wr, &bad));
}

// post OPCODE OFFSET LENGTH ADDRESS RKEY IMMEDIATE COMPARE_OR_ADD SWAP
static void post(const uint64_t *n)
{
	struct ibv_sge sge = entry(n[1], n[2]);
	struct ibv_send_wr wr = {.opcode = n[0], .sg_list = &sge, .num_sge = n[2] > 0, .imm_data = htonl(n[5])}, *bad;
	if (qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = peer_qpn;
		wr.wr.ud.remote_qkey = qkey;
	} else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = n[3];
		wr.wr.atomic.rkey = n[4];
		wr.wr.atomic.compare_add = n[6];
		wr.wr.atomic.swap = n[7];
	} else {
		wr.wr.rdma.remote_addr = n[3];
		wr.wr.rdma.rkey = n[4];
	}
	MUST(!ibv_post_send(qp, &wr, &bad));
}

// rxe's requester pauses in a long message by testing a count and then setting a flag. If the count falls in between, nothing
// wakes it, and once all that it has sent is acknowledged no timer runs either. A refused post only rings the doorbell.
static void wake_requester(void)
{
	enum { TOO_MANY = 64 };
	static struct ibv_sge list[TOO_MANY];
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .sg_list = list, .num_sge = TOO_MANY}, *bad;
	MUST(ibv_post_send(qp, &wr, &bad));
}

// poll -> STATUS OPCODE FLAGS LENGTH IMMEDIATE SOURCE_QPN, or nothing if none comes soon.
static void poll_briefly(const uint64_t *n)
{
	(void)n;
	for (int tries = 0; tries < 50; tries++, usleep(1000)) {
		struct ibv_wc wc;
		int found = ibv_poll_cq(cq, 1, &wc);
		MUST(found >= 0);
		if (found) {
			fprintf(out, "%u %u %u %u %u %u", wc.status, wc.opcode, wc.wc_flags, wc.byte_len, ntohl(wc.imm_data), wc.src_qp);
			return;
		}
	}
	wake_requester();
}

static const struct {
	const char *word;
	void (*run)(const uint64_t *numbers);
} commands[] = {
	{"create", create}, {"ready", ready}, {"store", store}, {"load", load},
	{"receive", receive}, {"post", post}, {"poll", poll_briefly}, {NULL, NULL},
};

static void obey(char *line)
{
	const char *word = strtok(line, " \n"), *text;
	uint64_t numbers[MAX_NUMBERS] = {0};
	for (int i = 0; i < MAX_NUMBERS && (text = strtok(NULL, " \n")); i++)
		numbers[i] = strtoull(text, NULL, 10);
	int c = 0;
	while (word && commands[c].word && strcmp(commands[c].word, word))
		c++;
	MUST(word && commands[c].run);
	commands[c].run(numbers);
	MUST(fputc('\n', out) != EOF && !fflush(out));
}

static union ibv_gid gid_of(const void *address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
	if (((const struct sockaddr *)address)->sa_family == AF_INET)
		memcpy(gid.raw + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
	else
		memcpy(gid.raw, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	return gid;
}

// dial returns this end's GID.
static union ibv_gid dial(const char *address, const char *port)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *there;
	MUST(!getaddrinfo(address, port, &hints, &there));
	int fd = socket(there->ai_family, SOCK_STREAM, 0), on = 1;
	MUST(fd >= 0 && !connect(fd, there->ai_addr, there->ai_addrlen));
	MUST(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
	MUST((in = fdopen(fd, "r")) && (out = fdopen(dup(fd), "w")));
	path.grh.dgid = gid_of(there->ai_addr);
	freeaddrinfo(there);

	struct sockaddr_storage here;
	socklen_t size = sizeof here;
	MUST(!getsockname(fd, (struct sockaddr *)&here, &size));
	return gid_of(&here);
}

static void open_device(union ibv_gid own)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	MUST(devices && devices[0] && (context = ibv_open_device(devices[0])));
	for (union ibv_gid gid;; path.grh.sgid_index++) {
		MUST(path.grh.sgid_index < UINT8_MAX && !ibv_query_gid(context, PORT, path.grh.sgid_index, &gid));
		if (!memcmp(&gid, &own, sizeof gid))
			break;
	}
	void *bytes = aligned_alloc(4096, MEMORY);
	MUST(bytes && (pd = ibv_alloc_pd(context)));
	MUST(mr = ibv_reg_mr(pd, bytes, MEMORY, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS));
	MUST(ah = ibv_create_ah(pd, &path));
}

int main(int argc, char **argv)
{
	if (argc != 3) {
		fputs("usage: peer ADDRESS PORT\n", stderr);
		return 2;
	}
	open_device(dial(argv[1], argv[2]));
	for (char line[512]; fgets(line, sizeof line, in);)
		obey(line);
	return 0;
}
