// What the scenarios share.
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Noreturn void fail(const char *file, int line, const char *what, long long got, long long want);

#define EQUAL(value, wanted) \
	do { \
		long long got_ = (long long)(value), want_ = (long long)(wanted); \
		if (got_ != want_) \
			fail(__FILE__, __LINE__, #value, got_, want_); \
	} while (0)
#define TRUE(condition) EQUAL(!!(condition), true)
#define OK(call) EQUAL(call, 0)
// FAILS wants a call to return NULL or -1, and to set errno.
#define FAILS(call, result, error) \
	do { \
		errno = 0; \
		EQUAL(call, result); \
		EQUAL(errno, error); \
	} while (0)

enum {
	DEPTH = 16, SIZE = 8192, QKEY = 7, PATIENCE_MS = 50000,
	REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

// An end has a context of its own, and one completion queue for everything.
struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cq_ex;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *bytes;
};

struct ibv_context *open_device(void);
// furnish makes all but the queue pair, and unfurnish leaves only the context.
struct end furnish(struct ibv_context *context);
void unfurnish(struct end *e);
void add_qp(struct end *e, enum ibv_qp_type type);
void activate(struct end *e, const struct end *peer);
void open_pair(struct end *a, struct end *b, enum ibv_qp_type type);
void close_end(struct end *e);
struct ibv_ah_attr path_to(const struct end *peer);

struct ibv_sge part(const struct end *e, size_t offset, uint32_t length);
void post(struct end *e, struct ibv_send_wr wr, struct ibv_sge sge);
void post_receive(struct end *e, uint64_t id, struct ibv_sge sge);
struct ibv_wc await(struct ibv_cq *cq);
struct ibv_wc await_success(struct ibv_cq *cq, enum ibv_wc_opcode opcode);
// exchange sends a message from one end, and checks it at the other.
void exchange(struct end *from, struct end *to);
bool readable(int fd, int milliseconds);

// The scenarios. Some take an address from the command line.
extern const char *address;
void classic(void), datagrams(void), extended(void), windows(void), shared_receives(void), events(void), late_acknowledgement(void);
void bad_pointers(void), unsupported(void), no_devices(void);
void threads(void), forks(void), unobtrusive(void), death(void), faults(void);
void channels(void), rejection(void), migration(void), own_qp(void), endpoints(void), echo_server(void), echo_client(void);
