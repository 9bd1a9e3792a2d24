// The verbs, used rightly.
#include <endian.h>
#include <fcntl.h>
#include <pthread.h>

#include "scenarios.h"

static struct ibv_send_wr access_to(const struct end *target, enum ibv_wr_opcode opcode, uint32_t rkey)
{
	return (struct ibv_send_wr){.opcode = opcode, .wr.rdma = {(uintptr_t)target->bytes, rkey}};
}

static void one_sided(struct end *a, struct end *b)
{
	uint64_t *here = (uint64_t *)a->bytes, *there = (uint64_t *)b->bytes;
	struct ibv_send_wr wr = access_to(b, IBV_WR_RDMA_WRITE_WITH_IMM, b->mr->rkey);
	wr.imm_data = htobe32(0x01020304);
	*here = 40;
	post_receive(b, 0, part(b, 0, 0));
	post(a, wr, part(a, 0, 8));
	await_success(a->cq, IBV_WC_RDMA_WRITE);
	EQUAL(await_success(b->cq, IBV_WC_RECV_RDMA_WITH_IMM).imm_data, wr.imm_data);

	post(a, (struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = {(uintptr_t)there, 2, 0, b->mr->rkey}}, part(a, 8, 8));
	post(a, (struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .wr.atomic = {(uintptr_t)there, 42, 99, b->mr->rkey}}, part(a, 16, 8));
	post(a, access_to(b, IBV_WR_RDMA_READ, b->mr->rkey), part(a, 24, 8));
	await_success(a->cq, IBV_WC_FETCH_ADD);
	await_success(a->cq, IBV_WC_COMP_SWAP);
	await_success(a->cq, IBV_WC_RDMA_READ);
	OK(memcmp(here, (uint64_t[]){40, 40, 42, 99}, 32));
}

// A list is posted up to the request that finds the queue full, and a resized queue keeps its completions.
static void overfill(struct end *a, struct end *b)
{
	struct ibv_send_wr list[DEPTH + 1], *bad;
	for (int i = 0; i <= DEPTH; i++) {
		list[i] = access_to(b, IBV_WR_RDMA_WRITE, b->mr->rkey);
		list[i].wr_id = i;
		list[i].next = i < DEPTH ? &list[i + 1] : NULL;
	}
	EQUAL(ibv_post_send(a->qp, list, &bad), ENOMEM);
	EQUAL(bad - list, DEPTH);
	EQUAL(await_success(a->cq, IBV_WC_RDMA_WRITE).wr_id, 0);
	OK(ibv_resize_cq(a->cq, 100));
	for (int i = 1; i < DEPTH; i++)
		EQUAL(await_success(a->cq, IBV_WC_RDMA_WRITE).wr_id, i);
}

static void move(struct end *e, enum ibv_qp_state state) { OK(ibv_modify_qp(e->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE)); }

void classic(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_RC);
	exchange(&a, &b);
	one_sided(&a, &b);
	overfill(&a, &b);
	EQUAL(ibv_destroy_cq(a.cq), EBUSY);
	EQUAL(ibv_dealloc_pd(a.pd), EBUSY);

	move(&b, IBV_QPS_ERR);
	post_receive(&b, 8, part(&b, 0, 8));
	post_receive(&b, 9, part(&b, 0, 8));
	EQUAL(await(b.cq).status, IBV_WC_WR_FLUSH_ERR);
	move(&a, IBV_QPS_RESET);
	move(&b, IBV_QPS_RESET); // which takes the other completion away
	activate(&a, &b);
	activate(&b, &a);
	exchange(&a, &b);
	close_end(&a);
	close_end(&b);

	open_pair(&a, &b, IBV_QPT_UC);
	exchange(&b, &a);
	close_end(&a);
	close_end(&b);
}

static struct ibv_wc send_datagram(struct end *from, struct end *to, struct ibv_ah *ah)
{
	char text[] = "not registered";
	TRUE(ah);
	post_receive(to, 0, part(to, 0, SIZE));
	post(from, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE, .wr.ud = {ah, to->qp->qp_num, QKEY}},
	     (struct ibv_sge){(uintptr_t)text, sizeof text, 0});
	await_success(from->cq, IBV_WC_SEND);
	struct ibv_wc wc = await_success(to->cq, IBV_WC_RECV);
	EQUAL(wc.src_qp, from->qp->qp_num);
	OK(strcmp(to->bytes + sizeof(struct ibv_grh), text));
	OK(ibv_destroy_ah(ah));
	return wc;
}

void datagrams(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_UD);
	struct ibv_ah_attr path = path_to(&b);
	struct ibv_wc wc = send_datagram(&a, &b, ibv_create_ah(a.pd, &path));
	send_datagram(&b, &a, ibv_create_ah_from_wc(b.pd, &wc, (struct ibv_grh *)b.bytes, 1));
	close_end(&a);
	close_end(&b);
}

void extended(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_RC);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	post_receive(&b, 5, part(&b, 0, 0));

	// Neither of these batches may leave anything behind.
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_abort(qp);
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, a.bytes, SIZE);
	EQUAL(ibv_wr_complete(qp), ENOMEM);

	ibv_wr_start(qp);
	ibv_wr_rdma_write_imm(qp, b.mr->rkey, (uintptr_t)b.bytes, htobe32(77));
	ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){{"two ", 4}, {"parts", 6}});
	qp->wr_id = 6;
	ibv_wr_rdma_read(qp, b.mr->rkey, (uintptr_t)b.bytes);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){part(&a, 100, 4), part(&a, 0, 6)});
	OK(ibv_wr_complete(qp));
	await_success(a.cq, IBV_WC_RDMA_WRITE);
	EQUAL(await_success(a.cq, IBV_WC_RDMA_READ).wr_id, 6);
	OK(strcmp(a.bytes, "parts") || strcmp(a.bytes + 100, "two "));

	int error;
	while ((error = ibv_start_poll(b.cq_ex, &(struct ibv_poll_cq_attr){0})) == ENOENT)
		;
	OK(error);
	EQUAL(b.cq_ex->status, IBV_WC_SUCCESS);
	EQUAL(b.cq_ex->wr_id, 5);
	EQUAL(ibv_wc_read_opcode(b.cq_ex), IBV_WC_RECV_RDMA_WITH_IMM);
	EQUAL(ibv_wc_read_imm_data(b.cq_ex), htobe32(77));
	EQUAL(ibv_wc_read_byte_len(b.cq_ex), 10);
	struct ibv_values_ex now = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	OK(ibv_query_rt_values_ex(b.context, &now));
	TRUE(now.raw_clock.tv_nsec - ibv_wc_read_completion_ts(b.cq_ex) < PATIENCE_MS * 1000000ULL);
	EQUAL(ibv_next_poll(b.cq_ex), ENOENT);
	ibv_end_poll(b.cq_ex);
	close_end(&a);
	close_end(&b);
}

void windows(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_RC);
	struct ibv_mw *first = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1), *second = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
	TRUE(first && second);
	struct ibv_mw_bind_info range = {b.mr, (uintptr_t)b.bytes, 64, IBV_ACCESS_REMOTE_WRITE};
	uint32_t key = ibv_inc_rkey(second->rkey);
	OK(ibv_bind_mw(b.qp, first, &(struct ibv_mw_bind){.bind_info = range}));
	post(&b, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {second, key, range}}, part(&b, 0, 0));
	await_success(b.cq, IBV_WC_BIND_MW);
	await_success(b.cq, IBV_WC_BIND_MW);
	EQUAL(ibv_dereg_mr(b.mr), EBUSY);

	for (int i = 1; i <= 2; i++) {
		a.bytes[63] = i;
		post(&a, access_to(&b, IBV_WR_RDMA_WRITE, i == 1 ? first->rkey : key), part(&a, 0, 64));
		await_success(a.cq, IBV_WC_RDMA_WRITE);
		EQUAL(b.bytes[63], i);
	}
	post_receive(&b, 0, part(&b, 0, 8));
	post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key}, part(&a, 0, 8));
	await_success(a.cq, IBV_WC_SEND);
	EQUAL(await_success(b.cq, IBV_WC_RECV).invalidated_rkey, key);
	post(&a, access_to(&b, IBV_WR_RDMA_WRITE, key), part(&a, 0, 8));
	EQUAL(await(a.cq).status, IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dealloc_mw(first) || ibv_dealloc_mw(second));
	close_end(&a);
	close_end(&b);
}

static void await_event(struct end *e, enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;
	TRUE(readable(e->context->async_fd, PATIENCE_MS));
	OK(ibv_get_async_event(e->context, &event));
	EQUAL(event.event_type, type);
	EQUAL(event.element.qp, object);
	ibv_ack_async_event(&event);
}

void shared_receives(void)
{
	struct end a = furnish(open_device()), b = furnish(open_device());
	TRUE(b.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4, .max_sge = 1}}));
	add_qp(&a, IBV_QPT_RC);
	add_qp(&b, IBV_QPT_RC);
	activate(&a, &b);
	activate(&b, &a);
	for (int i = 0; i < 20; i++) // several laps of its ring
		exchange(&a, &b);

	struct ibv_recv_wr wr = {0}, *bad;
	EQUAL(ibv_post_recv(b.qp, &wr, &bad), EINVAL);
	for (int i = 0; i < 4; i++)
		post_receive(&b, i, part(&b, 0, 8));
	EQUAL(ibv_post_srq_recv(b.srq, &wr, &bad), ENOMEM);
	struct ibv_srq_attr attr = {.srq_limit = 4};
	OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_LIMIT));
	post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, part(&a, 0, 8));
	await_success(a.cq, IBV_WC_SEND);
	await_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED, b.srq);
	OK(ibv_query_srq(b.srq, &attr));
	EQUAL(attr.srq_limit, 0);
	move(&b, IBV_QPS_ERR);
	await_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);

	// The completion that was never polled gives its slot back as its queue pair goes.
	OK(ibv_destroy_qp(b.qp));
	b.qp = NULL;
	OK(ibv_post_srq_recv(b.srq, &wr, &bad));
	close_end(&a);
	close_end(&b);
}

void events(void)
{
	struct end a, b;
	struct ibv_cq *cq;
	void *cq_context;
	open_pair(&a, &b, IBV_QPT_RC);
	OK(ibv_req_notify_cq(b.cq, false));
	exchange(&a, &b);
	OK(ibv_get_cq_event(b.channel, &cq, &cq_context));
	TRUE(cq == b.cq && cq_context == b.bytes);
	ibv_ack_cq_events(cq, 1);
	exchange(&a, &b); // with the queue not armed
	OK(fcntl(b.channel->fd, F_SETFL, O_NONBLOCK));
	FAILS(ibv_get_cq_event(b.channel, &cq, &cq_context), -1, EAGAIN);

	post(&a, access_to(&b, IBV_WR_RDMA_WRITE, ~b.mr->rkey), part(&a, 0, 8));
	EQUAL(await(a.cq).status, IBV_WC_REM_ACCESS_ERR);
	await_event(&b, IBV_EVENT_QP_ACCESS_ERR, b.qp);
	TRUE(!readable(b.context->async_fd, 0));
	OK(fcntl(b.context->async_fd, F_SETFL, O_NONBLOCK));
	FAILS(ibv_get_async_event(b.context, &(struct ibv_async_event){0}), -1, EAGAIN);

	// An event that is never taken goes with its object.
	move(&a, IBV_QPS_RESET);
	move(&b, IBV_QPS_RESET);
	activate(&a, &b);
	activate(&b, &a);
	post(&a, access_to(&b, IBV_WR_RDMA_WRITE, ~b.mr->rkey), part(&a, 0, 8));
	TRUE(readable(b.context->async_fd, PATIENCE_MS));
	OK(ibv_destroy_qp(b.qp));
	b.qp = NULL;
	TRUE(!readable(b.context->async_fd, 0));
	close_end(&a);
	close_end(&b);
}

static void *acknowledge_at_end_of_input(void *cq)
{
	EQUAL(getchar(), EOF);
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

void late_acknowledgement(void)
{
	struct end a, b;
	struct ibv_cq *cq;
	void *cq_context;
	pthread_t thread;
	open_pair(&a, &b, IBV_QPT_RC);
	OK(ibv_req_notify_cq(b.cq, false));
	exchange(&a, &b);
	OK(ibv_get_cq_event(b.channel, &cq, &cq_context));
	OK(pthread_create(&thread, NULL, acknowledge_at_end_of_input, cq));
	close_end(&a);
	close_end(&b);
	OK(pthread_join(thread, NULL));
}
