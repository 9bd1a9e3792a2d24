// Prints what the C libraries say of this process's host, and checks their clocks against each other.
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define NEED(condition) ((condition) ? (void)0 : (fprintf(stderr, "not so: %s\n", #condition), exit(1)))

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	NEED(!ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_nsec;
}

static void check_clocks(struct rdma_cm_id *id, uint64_t slowdown)
{
	enum { STEP = 1000000000 }; // by which the wall's clock may have been set meanwhile
	struct ibv_cq_init_attr_ex cq_attr = {.cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(id->verbs, &cq_attr);
	NEED(cq);
	struct ibv_qp_init_attr qp_attr = {.send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	NEED(!rdma_create_qp(id, NULL, &qp_attr));

	uint64_t wall = nanoseconds(CLOCK_REALTIME), least = nanoseconds(CLOCK_MONOTONIC) / slowdown, before = device_clock(id->verbs);
	struct ibv_recv_wr receive = {0}, *bad;
	NEED(!ibv_post_recv(id->qp, &receive, &bad));
	NEED(!ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
		;
	uint64_t stamp = ibv_wc_read_completion_ts(cq), on_wall = ibv_wc_read_completion_wallclock_ns(cq), after = device_clock(id->verbs);
	ibv_end_poll(cq);
	NEED(least <= before && before <= stamp && stamp <= after && after <= nanoseconds(CLOCK_MONOTONIC) / slowdown);
	NEED(wall - STEP < on_wall && on_wall < nanoseconds(CLOCK_REALTIME) + STEP);
}

int main(int argc, char **argv)
{
	NEED(argc == 3); // another host's address, and the slowdown
	struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(7471), .sin_addr.s_addr = inet_addr(argv[1])};
	struct rdma_cm_id *id;
	struct ibv_port_attr port;
	NEED(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	NEED(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000));
	NEED(!ibv_query_port(id->verbs, id->port_num, &port));
	check_clocks(id, atoi(argv[2]));
	printf("address %s lid %d speed %d width %d lanes %d\n", inet_ntoa(id->route.addr.src_sin.sin_addr), port.lid, port.active_speed, port.active_width,
	       port.max_vl_num);
	return 0;
}
