// The ibv_wr calls. A batch is posted whole or not at all.
#include <endian.h>

#include "objects.h"

static struct qp *extended(struct ibv_qp_ex *ex) { return container_of(ex, struct qp, ex); }

// The fields that only some operations have.
struct target {
	uint64_t addr, compare, operand;
	uint32_t rkey, imm;
};

static void draft(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, struct target t)
{
	struct ring_send_slot *slot = hca_draft(extended(ex), ex->wr_id, opcode, ex->wr_flags);
	if (slot) {
		slot->remote_addr = t.addr;
		slot->rkey = t.rkey;
		slot->imm = t.imm;
		slot->compare = t.compare;
		slot->operand = t.operand;
	}
}

static void compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	draft(ex, IBV_WR_ATOMIC_CMP_AND_SWP, (struct target){.addr = addr, .rkey = rkey, .compare = compare, .operand = swap});
}

static void fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	draft(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, (struct target){.addr = addr, .rkey = rkey, .operand = add});
}

static void bind_window(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	draft(ex, IBV_WR_BIND_MW, (struct target){0});
	hca_draft_bind(extended(ex), mw, rkey, info);
}

static void write_with_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 imm)
{
	draft(ex, IBV_WR_RDMA_WRITE_WITH_IMM, (struct target){.addr = addr, .rkey = rkey, .imm = be32toh(imm)});
}

static void rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr) { draft(ex, IBV_WR_RDMA_READ, (struct target){.addr = addr, .rkey = rkey}); }
static void rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr) { draft(ex, IBV_WR_RDMA_WRITE, (struct target){.addr = addr, .rkey = rkey}); }
static void invalidate(struct ibv_qp_ex *ex, uint32_t rkey) { draft(ex, IBV_WR_LOCAL_INV, (struct target){.imm = rkey}); }
static void plain_send(struct ibv_qp_ex *ex) { draft(ex, IBV_WR_SEND, (struct target){0}); }
static void send_with_imm(struct ibv_qp_ex *ex, __be32 imm) { draft(ex, IBV_WR_SEND_WITH_IMM, (struct target){.imm = be32toh(imm)}); }
static void send_with_inv(struct ibv_qp_ex *ex, uint32_t rkey) { draft(ex, IBV_WR_SEND_WITH_INV, (struct target){.imm = rkey}); }

static void set_address(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey) { hca_draft_datagram(extended(ex), ah, qpn, qkey); }
static void set_inline(struct ibv_qp_ex *ex, void *data, size_t length) { hca_draft_inline(extended(ex), data, length); }
static void set_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list) { hca_draft_list(extended(ex), count, list); }

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	set_list(ex, length ? 1 : 0, &(struct ibv_sge){addr, length, lkey});
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	for (size_t i = 0; i < count; i++)
		set_inline(ex, list[i].addr, list[i].length);
}

static void start(struct ibv_qp_ex *ex)
{
	hca_begin_posts(extended(ex));
	store_release(extended(ex)->batcher, pthread_self());
}

static int end_batch(struct qp *qp, uint32_t count)
{
	store_release(qp->batcher, 0);
	return hca_end_posts(qp, count);
}

static int complete(struct ibv_qp_ex *ex) { return end_batch(extended(ex), extended(ex)->failure ? 0 : extended(ex)->drafts); }
static void abandon(struct ibv_qp_ex *ex) { end_batch(extended(ex), 0); }

void hca_extend(struct qp *qp)
{
	struct ibv_qp_ex *ex = &qp->ex;
	qp->extended = true;
	ex->wr_atomic_cmp_swp = compare_swap;
	ex->wr_atomic_fetch_add = fetch_add;
	ex->wr_bind_mw = bind_window;
	ex->wr_local_inv = invalidate;
	ex->wr_rdma_read = rdma_read;
	ex->wr_rdma_write = rdma_write;
	ex->wr_rdma_write_imm = write_with_imm;
	ex->wr_send = plain_send;
	ex->wr_send_imm = send_with_imm;
	ex->wr_send_inv = send_with_inv;
	ex->wr_set_ud_addr = set_address;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_list;
	ex->wr_start = start;
	ex->wr_complete = complete;
	ex->wr_abort = abandon;
}
