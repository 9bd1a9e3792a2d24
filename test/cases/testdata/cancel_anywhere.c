// Only the calls that wait are cancellation points, and a thread that is cancelled in one leaves no lock held.
#include "events.h"

static void *use_the_rest(void *pd)
{
	struct ibv_context *context = ((struct ibv_pd *)pd)->context;
	static struct ibv_sge too_many[100];
	struct ibv_send_wr *bad_send, send = {.sg_list = too_many, .num_sge = 100};
	struct ibv_recv_wr *bad_receive, receive = {.sg_list = too_many, .num_sge = 100};
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(context));
	struct ibv_qp *qp = new_source(pd, channel);
	if (emulated()) // Soft-RoCE, unlike an adapter, makes a call of write to post and to arm
		pthread_cancel(pthread_self()); // it acts at the first cancellation point
	struct ibv_srq *srq = MUST(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}}));
	// Each refusal is explained while its queue is locked.
	MUST(ibv_post_send(qp, &send, &bad_send) && ibv_post_recv(qp, &receive, &bad_receive) && ibv_post_srq_recv(srq, &receive, &bad_receive));
	MUST(ibv_resize_cq(qp->send_cq, -1));
	for (int i = 0; i < 200; i++)
		fire(qp);
	destroy_source(qp);
	ZERO(ibv_destroy_srq(srq));
	return channel;
}

static void *destroy_cq(void *cq) { return (void *)(intptr_t)ibv_destroy_cq(cq); }

int main(void)
{
	struct ibv_pd *pd = open_pd();
	pthread_t thread;
	void *result;
	ZERO(pthread_create(&thread, NULL, use_the_rest, pd) || pthread_join(thread, &result));
	EXPECT(result != PTHREAD_CANCELED, "a call that does not wait is a cancellation point");

	doing = "a call after threads were cancelled in their waits";
	struct ibv_comp_channel *channel = result;
	MUST(cancel(start_sleeper(get_cq_event, channel)));
	MUST(cancel(start_sleeper(get_async_event, pd->context)));

	struct ibv_qp *qp = new_source(pd, channel);
	struct ibv_cq *unacknowledged = qp->send_cq;
	fire(qp);
	ZERO(get_cq_event(channel) || ibv_destroy_qp(qp));
	MUST(cancel(start_sleeper(destroy_cq, unacknowledged)));

	qp = new_source(pd, channel);
	fire(qp);
	MUST(next_fired(channel) == qp->send_cq);
	destroy_source(qp);
	PASS("the device works after its threads are cancelled");
}
