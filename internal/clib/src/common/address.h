// Address vectors, between their two forms.
#pragma once

#include <infiniband/verbs.h>

#include "control.h"

static inline struct ctl_av hca_pack_av(const struct ibv_ah_attr *a)
{
	struct ctl_av av = {.port = a->port_num, .dlid = a->dlid, .sl = a->sl, .is_global = a->is_global != 0};
	if (av.is_global) { // otherwise programs leave the rest unset
		memcpy(av.dgid, a->grh.dgid.raw, sizeof av.dgid);
		av.sgid_index = a->grh.sgid_index;
		av.flow_label = a->grh.flow_label;
		av.hop_limit = a->grh.hop_limit;
		av.traffic_class = a->grh.traffic_class;
	}
	return av;
}

static inline struct ibv_ah_attr hca_unpack_av(const struct ctl_av *av)
{
	struct ibv_ah_attr a = {
		.port_num = av->port, .dlid = av->dlid, .sl = av->sl, .is_global = av->is_global,
		.grh = {.sgid_index = av->sgid_index, .flow_label = av->flow_label, .hop_limit = av->hop_limit, .traffic_class = av->traffic_class},
	};
	memcpy(a.grh.dgid.raw, av->dgid, sizeof av->dgid);
	return a;
}

static inline struct ibv_qp_attr hca_unpack_qp_attr(const struct ctl_qp_attr *a)
{
	return (struct ibv_qp_attr){
		.qp_state = a->state, .cur_qp_state = a->cur_state, .path_mtu = a->path_mtu, .qkey = a->qkey, .rq_psn = a->rqpsn, .sq_psn = a->sqpsn,
		.dest_qp_num = a->dest_qpn, .qp_access_flags = a->access_flags, .ah_attr = hca_unpack_av(&a->av), .pkey_index = a->pkey_index,
		.en_sqd_async_notify = a->en_sqd_async_notify, .sq_draining = a->sq_draining, .max_rd_atomic = a->max_rd_atomic,
		.max_dest_rd_atomic = a->max_dest_rd_atomic, .min_rnr_timer = a->min_rnr_timer, .port_num = a->port, .timeout = a->timeout,
		.retry_cnt = a->retry_count, .rnr_retry = a->rnr_retry,
	};
}
