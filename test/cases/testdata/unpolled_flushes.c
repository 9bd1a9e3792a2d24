// Destroying a queue pair takes only its own completions away, at a cost that does not grow with those of the others.
// Adapters remove those completions. Soft-RoCE leaves them, and so fails this case.
#include "events.h"

enum { FLUSHES = 64, FEW = 100, MANY = 20 * FEW };

static struct ibv_qp *flushed_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp *qp = new_qp(pd, cq, NULL);
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	ZERO(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	for (int i = 0; i < FLUSHES; i++)
		ZERO(ibv_post_recv(qp, &(struct ibv_recv_wr){.wr_id = i}, &(struct ibv_recv_wr *){0}));
	set_state(qp, IBV_QPS_ERR);
	return qp;
}

static void want_flushes(struct ibv_qp *qp, int first, int end)
{
	for (int i = first; i < end; i++)
		MUST(completion(qp->recv_cq, PATIENCE) == IBV_WC_WR_FLUSH_ERR && last_wc.qp_num == qp->qp_num && (int)last_wc.wr_id == i);
}

static void others_stay(struct ibv_pd *pd)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(pd->context, 4 * FLUSHES, NULL, NULL, 0));
	struct ibv_qp *a = flushed_qp(pd, cq), *b = flushed_qp(pd, cq), *c = flushed_qp(pd, cq), *d = flushed_qp(pd, cq);
	ZERO(ibv_destroy_qp(b));
	struct ibv_qp *e = flushed_qp(pd, cq); // it fits only in the room that was freed
	EXPECT(ibv_resize_cq(cq, 4 * FLUSHES - 1) == EINVAL, "a full queue can shrink");
	ZERO(ibv_resize_cq(cq, 5 * FLUSHES));
	want_flushes(a, 0, FLUSHES / 2);
	ZERO(ibv_destroy_qp(a) || ibv_destroy_qp(d));
	want_flushes(c, 0, FLUSHES);
	want_flushes(e, 0, FLUSHES);
	MUST(!ibv_poll_cq(cq, 1, &last_wc));
	ZERO(ibv_resize_cq(cq, 1));
}

static double cpu_seconds(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

// Returns the processor time that destroying takes for each queue pair, which the machine's load does not add to.
static double cost_with(struct ibv_pd *pd, int count)
{
	static struct ibv_qp *qps[MANY];
	struct ibv_cq *cq = MUST(ibv_create_cq(pd->context, count * FLUSHES, NULL, NULL, 0));
	for (int i = 0; i < count; i++)
		qps[i] = flushed_qp(pd, cq);
	double start = cpu_seconds();
	for (int i = 0; i < count; i++)
		ZERO(ibv_destroy_qp(qps[i]));
	return (cpu_seconds() - start) / count;
}

int main(void)
{
	struct ibv_pd *pd = open_pd();
	others_stay(pd);
	double few = cost_with(pd, FEW), many = cost_with(pd, MANY);
	EXPECT(many < 6 * few, "each of %d queue pairs costs %.0f us, and each of %d costs %.0f us", FEW, few * 1e6, MANY, many * 1e6);
	PASS("each of %d queue pairs costs %.0f us, and each of %d costs %.0f us", FEW, few * 1e6, MANY, many * 1e6);
}
