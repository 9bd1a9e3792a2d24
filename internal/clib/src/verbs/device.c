// Opening a device, and what it can do.
#include <endian.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "../pin/pin.h"
#include "objects.h"

static uint64_t canary;

// The daemon touches this page before each access by pid. After an exec it is not there, and nothing else is touched.
static void map_canary(void)
{
	uint64_t dice = (uintptr_t)&canary;
	if (getrandom(&dice, sizeof dice, GRND_NONBLOCK) < 0)
		dice *= getpid();
	uintptr_t hint = ((1ULL << 32) + dice % (1ULL << 37)) & -(uintptr_t)getpagesize();
	void *page = mmap((void *)hint, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	canary = page == MAP_FAILED ? 0 : (uintptr_t)page;
}

// Its name is in the explanations of its calls.
static int open_device(struct context *c, struct device *d)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, map_canary);
	struct ctl_index index = {d->index};
	struct ctl_open open = {.device = d->index, .canary = canary, .terse = true};
	struct ctl_opened opened;
	enum { MEMORY, BELL, EVENTS, EVENTS_WRITER, FDS };
	int fds[FDS];
	int error = CALL(&c->connection, .op = CTL_OP_QUERY_DEVICE, REQUEST(index), REPLY(c->info));
	if (!error && c->info.guid != d->guid)
		return hca_refuse(NULL, "ibv_open_device", ENODEV, "the daemon has been restarted since the device was listed; list it anew");
	if (error || (error = CALL(&c->connection, .op = CTL_OP_OPEN, REQUEST(open), REPLY(opened), .fds = fds, .fd_count = FDS)))
		return error;
	c->arena = mmap(NULL, RING_ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fds[MEMORY], 0);
	error = c->arena == MAP_FAILED ? errno : 0;
	close(fds[MEMORY]);
	close(fds[EVENTS_WRITER]); // so that the pipe ends with the daemon
	if (error) {
		close(fds[BELL]);
		close(fds[EVENTS]);
		return hca_refuse(NULL, "ibv_open_device", error, "cannot map the queues' 1 GiB of address space; raise \"ulimit -v\"");
	}
	madvise(c->arena, RING_ARENA_SIZE, MADV_DONTDUMP);
	hca_make_blocking(fds[EVENTS]);
	c->bell = fds[BELL];
	c->verbs.context.cmd_fd = c->connection.fd; // programs duplicate it before they learn that it cannot be imported
	c->verbs.context.async_fd = fds[EVENTS];
	c->by_pid = opened.by_pid;
	c->strict = opened.strict;
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	NO_CANCELLATION;
	struct context *c = calloc(1, sizeof *c);
	if (!c)
		return NULL;
	c->references = c->async_references = 1;
	c->verbs = (struct verbs_context){
		.sz = sizeof c->verbs,
		.query_port = hca_query_port, .query_device_ex = hca_query_device_ex, .query_rt_values = hca_query_rt_values,
		.create_cq_ex = hca_create_cq_ex, .create_qp_ex = hca_create_qp_ex, .advise_mr = hca_advise_mr,
		.context = {
			.device = device, .num_comp_vectors = 1, .mutex = PTHREAD_MUTEX_INITIALIZER,
			.abi_compat = __VERBS_ABI_IS_EXTENDED,
			.ops = {
				.poll_cq = hca_poll_cq, .req_notify_cq = hca_req_notify_cq,
				.post_send = hca_post_send, .post_recv = hca_post_recv, .post_srq_recv = hca_post_srq_recv,
				.alloc_mw = hca_alloc_mw, .bind_mw = hca_bind_mw, .dealloc_mw = hca_dealloc_mw,
			},
		},
	};
	pthread_mutex_init(&c->mutex, NULL);
	pthread_cond_init(&c->acknowledged, NULL);
	int error = hca_dial(&c->connection);
	if (error && error != EMFILE)
		error = ENODEV;
	if (!error && (error = open_device(c, container_of(device, struct device, ibv))))
		hca_hang_up(&c->connection);
	if (error) {
		free(c);
		return hca_null(error);
	}
	return &c->verbs.context;
}

void hca_release_context(struct context *c)
{
	if (!drop_reference(&c->references))
		return;
	free(c->cqs.buckets);
	free(c->qps.buckets);
	free(c->srqs.buckets);
	free(c);
}

int ibv_close_device(struct ibv_context *context)
{
	NO_CANCELLATION;
	struct context *c = context_of(context);
	hca_linger(hca_pipe_writer(c, 0), NULL);
	store_release(c->closed, true);
	// Once this has been answered, the daemon touches no more of the process's memory.
	hca_call(&c->connection, &(struct call){.op = CTL_OP_CLOSE});
	softhca_unpin_device(&c->connection);
	hca_hang_up(&c->connection);
	munmap(c->arena, RING_ARENA_SIZE);
	close(c->bell);
	hca_end_lingering(c);
	hca_release_async_fd(c);
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	enum { MEMBERS_OF_A_GROUP = 1024, PKEYS = 128, ACK_DELAY = 15 };
	const struct ctl_device *d = &context_of(context)->info;
	*attr = (struct ibv_device_attr){
		.fw_ver = "softhca", .node_guid = htobe64(d->guid), .sys_image_guid = htobe64(d->guid),
		.vendor_id = d->guid >> 40, // locally administered, so it is no maker's
		.max_mr_size = d->max_mr_size, .page_size_cap = -(uint64_t)getpagesize(),
		.device_cap_flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS,
		.max_qp = d->max_qp, .max_qp_wr = d->max_qpwr, .max_sge = d->max_sge, .max_sge_rd = d->max_sge,
		.max_cq = d->max_cq, .max_cqe = d->max_cqe, .max_mr = d->max_mr, .max_pd = d->max_pd, .max_mw = d->max_mw, .max_ah = d->max_ah,
		.max_qp_rd_atom = d->max_qp_rd_atomic, .max_qp_init_rd_atom = d->max_qp_rd_atomic, .max_res_rd_atom = d->max_qp * d->max_qp_rd_atomic,
		.atomic_cap = d->atomic_cap,
		.max_mcast_grp = d->max_mcast_groups, .max_mcast_qp_attach = MEMBERS_OF_A_GROUP, .max_total_mcast_qp_attach = d->max_mcast_groups,
		.max_srq = d->max_srq, .max_srq_wr = d->max_srqwr, .max_srq_sge = d->max_sge,
		.max_pkeys = PKEYS, .local_ca_ack_delay = ACK_DELAY, .phys_port_cnt = d->ports,
	};
	return 0;
}

int hca_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input, struct ibv_device_attr_ex *attr, size_t size)
{
	enum {
		KILOHERTZ_OF_NANOSECONDS = 1000000,
		ON_ALL = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
		ON_CONNECTED = ON_ALL | IBV_ODP_SUPPORT_WRITE,
	};
	struct ibv_device_attr_ex all = {
		.odp_caps = {
			.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			.per_transport_caps = {ON_CONNECTED | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC, ON_CONNECTED, ON_ALL},
		},
		.completion_timestamp_mask = UINT64_MAX, .hca_core_clock = KILOHERTZ_OF_NANOSECONDS,
		.phys_port_cnt_ex = context_of(context)->info.ports,
	};
	if ((input && input->comp_mask) || size < sizeof all.orig_attr)
		return EINVAL;
	ibv_query_device(context, &all.orig_attr);
	all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
	memset(attr, 0, size);
	memcpy(attr, &all, size < sizeof all ? size : sizeof all);
	return 0;
}

int hca_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return EINVAL;
	// As on adapters, the clock's ticks are all in tv_nsec.
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	values->raw_clock = (struct timespec){.tv_nsec = (now.tv_sec * 1000000000 + now.tv_nsec) / context_of(context)->info.slowdown};
	return 0;
}
