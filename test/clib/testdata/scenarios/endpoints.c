// Synchronous endpoints. The client sends a message, and the server sends it back; either may be the Go test.
#include <pthread.h>
#include <rdma/rdma_verbs.h>

#include "scenarios.h"

static struct rdma_cm_id *endpoint(int flags)
{
	struct rdma_addrinfo hints = {.ai_flags = flags | RAI_NUMERICHOST, .ai_port_space = RDMA_PS_TCP}, *info;
	struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .sq_sig_all = true};
	struct rdma_cm_id *id;
	OK(rdma_getaddrinfo(address, "7471", &hints, &info));
	OK(rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	OK(flags & RAI_PASSIVE ? rdma_listen(id, 1) : 0);
	return id;
}

static void *serve(void *listener)
{
	char bytes[SIZE];
	struct rdma_cm_id *id;
	struct ibv_wc wc;
	OK(rdma_get_request(listener, &id));
	rdma_destroy_ep(listener);
	struct ibv_mr *mr = rdma_reg_msgs(id, bytes, SIZE);
	TRUE(mr);
	OK(rdma_post_recv(id, NULL, bytes, SIZE, mr) || rdma_accept(id, NULL));
	EQUAL(rdma_get_recv_comp(id, &wc), 1);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	OK(rdma_post_send(id, NULL, bytes, wc.byte_len, mr, 0));
	EQUAL(rdma_get_send_comp(id, &wc), 1);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	OK(rdma_disconnect(id) || rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
	return NULL;
}

void echo_server(void)
{
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE);
	puts("listening");
	serve(listener);
}

void echo_client(void)
{
	static char bytes[2][SIZE];
	for (int i = 0; i < SIZE; i++)
		bytes[0][i] = (char)random();
	struct rdma_cm_id *id = endpoint(0);
	struct ibv_mr *mr = rdma_reg_msgs(id, bytes, sizeof bytes);
	struct ibv_wc wc;
	struct rdma_cm_event *event;
	TRUE(mr);
	OK(rdma_post_recv(id, NULL, bytes[1], SIZE, mr) || rdma_connect(id, NULL) || rdma_post_send(id, NULL, bytes[0], SIZE, mr, 0));
	EQUAL(rdma_get_recv_comp(id, &wc), 1);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	OK(memcmp(bytes[0], bytes[1], SIZE));
	// The server goes first, once its send has been acknowledged.
	OK(rdma_get_cm_event(id->channel, &event));
	EQUAL(event->event, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_ack_cm_event(event) || rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
}

void endpoints(void)
{
	struct rdma_cm_id *early = endpoint(0);
	FAILS(rdma_connect(early, NULL), -1, ECONNREFUSED);
	rdma_destroy_ep(early);

	pthread_t server;
	OK(pthread_create(&server, NULL, serve, endpoint(RAI_PASSIVE)));
	echo_client();
	OK(pthread_join(server, NULL));
}
