// Events carry the peer's srq and flow_control, and ECE options pass through although the device has none.
#include "cm.h"

static void want_flags(struct rdma_cm_event event, int srq, int flow_control)
{
	struct rdma_conn_param *p = &event.param.conn;
	EXPECT(p->srq == srq && p->flow_control == flow_control, "%s has srq %d and flow_control %d", rdma_event_str(event.event), p->srq, p->flow_control);
}

static void flags(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *client = new_client(listener);
	rdma_destroy_qp(client);
	struct ibv_srq *srq = MUST(ibv_create_srq(client->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4, .max_sge = 1}}));
	ZERO(rdma_create_qp(client, NULL, &(struct ibv_qp_init_attr){.srq = srq, .cap = {8, 8, 1, 1, 0}, .qp_type = IBV_QPT_RC}));
	ZERO(rdma_connect(client, NULL));
	struct rdma_cm_event request = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	want_flags(request, 1, 0);
	give_qp(request.id);
	ZERO(rdma_accept(request.id, &(struct rdma_conn_param){.flow_control = 1, .srq = 1})); // its queue pair has the last word
	want_flags(take(client->channel, RDMA_CM_EVENT_ESTABLISHED), 0, 1);
	want_flags(take(listener->channel, RDMA_CM_EVENT_ESTABLISHED), 0, 0);
}

static void want_ece(struct rdma_cm_id *id, uint32_t vendor, uint32_t options)
{
	struct ibv_ece got;
	ZERO(rdma_get_remote_ece(id, &got));
	EXPECT(got.vendor_id == vendor && got.options == options, "the peer's ECE is %#x of vendor %#x", got.options, got.vendor_id);
}

static void ece(struct rdma_cm_id *listener)
{
	struct ibv_ece asked = {.vendor_id = 0x123456, .options = 0xdeadbeef}, granted = {.vendor_id = 0xabcdef, .options = 5};
	struct rdma_cm_id *client = new_client(listener);
	MUST(ibv_query_ece(client->qp, &(struct ibv_ece){0}) == EOPNOTSUPP);
	MUST(ibv_set_ece(client->qp, &asked) == EOPNOTSUPP);
	REFUSED(rdma_set_local_ece(client, &asked), EINVAL);
	REFUSED(rdma_get_remote_ece(client, &(struct ibv_ece){0}), EINVAL);
	struct ibv_qp *qp = client->qp, *other = new_qp(client->pd, NULL, NULL);
	client->qp = NULL;
	REFUSED(rdma_set_local_ece(client, &(struct ibv_ece){0}), EINVAL);
	ZERO(rdma_set_local_ece(client, &asked));
	REFUSED(rdma_connect(client, NULL), EINVAL);
	ZERO(rdma_connect(client, &(struct rdma_conn_param){.qp_num = qp->qp_num, .flow_control = 1}));
	struct rdma_cm_event request = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	want_flags(request, 0, 1);
	want_ece(request.id, asked.vendor_id, asked.options);
	ZERO(rdma_set_local_ece(request.id, &granted));
	ZERO(rdma_accept(request.id, &(struct rdma_conn_param){.qp_num = other->qp_num, .srq = 1}));
	want_flags(take(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE), 1, 0);
	want_ece(client, asked.vendor_id, granted.options);

	ZERO(rdma_reject_ece(ask(listener, &client), NULL, 0));
	MUST(take(client->channel, RDMA_CM_EVENT_REJECTED).status == 35);
}

int main(void)
{
	flags(new_listener());
	ece(new_listener());
	PASS("each parameter reaches the peer");
}
