// Extended completion queues.
#include <time.h>

#include "objects.h"

static struct cq *extended(struct ibv_cq_ex *ex) { return container_of(ex, struct cq, ex); }

static int advance(struct ibv_cq_ex *ex, bool begins)
{
	struct cq *cq = extended(ex);
	int error = hca_take_one(cq, &cq->current, &cq->timestamp, begins);
	if (!error) {
		ex->status = cq->current.status;
		ex->wr_id = cq->current.wr_id;
	}
	return error;
}

static int next_poll(struct ibv_cq_ex *ex) { return advance(ex, false); }

static void end_poll(struct ibv_cq_ex *ex)
{
	if (!extended(ex)->single_threaded)
		pthread_mutex_unlock(&extended(ex)->batch_mutex);
}

// A batch keeps out only other batches. So a program may make any other call in it, on this thread or another.
static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return EINVAL;
	if (!extended(ex)->single_threaded)
		pthread_mutex_lock(&extended(ex)->batch_mutex);
	int error = advance(ex, true);
	if (error)
		end_poll(ex);
	return error;
}

#define READER(type, field) \
	static type read_##field(struct ibv_cq_ex *ex) { return extended(ex)->current.field; }

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_completion_ts(struct ibv_cq_ex *ex) { return extended(ex)->timestamp; }

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

// Timestamps are on the fabric's clock, and the wall's is never slowed.
static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	return extended(ex)->timestamp * context_of(ex->context)->info.slowdown - nanoseconds(CLOCK_MONOTONIC) + nanoseconds(CLOCK_REALTIME);
}

struct ibv_cq_ex *hca_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	enum { FIELDS = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };
	const char *verb = "ibv_create_cq_ex";
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	// UCX asks to ignore overruns, and does without if that is refused, so this is not worth a word.
	if (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)
		return hca_null(EOPNOTSUPP);
	if (attr->wc_flags & ~(uint64_t)FIELDS || attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS || flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED)
		return hca_null(hca_refuse(connection_of(context), verb, EOPNOTSUPP, "VLAN, flow and tag fields and parent domains are not supported"));
	struct cq *cq = hca_create_cq(verb, context, attr, attr->cqe);
	if (!cq)
		return NULL;
	pthread_mutex_init(&cq->batch_mutex, NULL);
	cq->single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	struct ibv_cq_ex *ex = &cq->ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_wallclock;
	return ex;
}
