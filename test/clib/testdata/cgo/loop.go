// Package loop uses libibverbs through cgo, and knows nothing of softhca.
package loop

/*
#cgo LDFLAGS: -libverbs
#include <infiniband/verbs.h>

// Go can neither name a union's members nor pass a request that points to its list.
static int post_write(struct ibv_qp *qp, struct ibv_mr *from, struct ibv_mr *to)
{
	struct ibv_sge sge = {(uintptr_t)from->addr, from->length, from->lkey};
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)to->addr, to->rkey},
	};
	return ibv_post_send(qp, &wr, &bad);
}

static int query_port(struct ibv_context *context, struct ibv_port_attr *attr) { return ibv_query_port(context, 1, attr); }
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

const access = C.IBV_ACCESS_LOCAL_WRITE | C.IBV_ACCESS_REMOTE_WRITE

// Copy is an RDMA write between two slices of the Go heap, on a queue pair that is connected to itself.
func Copy(to, from []byte) error {
	list := C.ibv_get_device_list(nil)
	if list == nil || *list == nil {
		return errors.New("there is no device")
	}
	defer C.ibv_free_device_list(list)
	context, err := C.ibv_open_device(*list)
	if context == nil {
		return err
	}
	defer C.ibv_close_device(context)
	pd, cq := C.ibv_alloc_pd(context), C.ibv_create_cq(context, 1, nil, nil, 0)
	defer C.ibv_dealloc_pd(pd)
	defer C.ibv_destroy_cq(cq)
	qp, err := C.ibv_create_qp(pd, &C.struct_ibv_qp_init_attr{
		send_cq: cq, recv_cq: cq, qp_type: C.IBV_QPT_RC, cap: C.struct_ibv_qp_cap{max_send_wr: 1, max_send_sge: 1},
	})
	if qp == nil {
		return err
	}
	defer C.ibv_destroy_qp(qp)
	if err := connect(qp); err != nil {
		return err
	}

	var pins runtime.Pinner
	defer pins.Unpin()
	var regions [2]*C.struct_ibv_mr
	for i, b := range [][]byte{from, to} {
		pins.Pin(&b[0])
		if regions[i], err = C.ibv_reg_mr_iova2(pd, unsafe.Pointer(&b[0]), C.size_t(len(b)), C.uint64_t(uintptr(unsafe.Pointer(&b[0]))), access); regions[i] == nil {
			return err
		}
		defer C.ibv_dereg_mr(regions[i])
	}
	if code := C.post_write(qp, regions[0], regions[1]); code != 0 {
		return fmt.Errorf("posting gave %d", code)
	}
	var wc C.struct_ibv_wc
	var count C.int
	for count == 0 {
		count = C.ibv_poll_cq(cq, 1, &wc)
	}
	if count < 0 || wc.status != C.IBV_WC_SUCCESS {
		return fmt.Errorf("polling gave %d, and status %d", count, wc.status)
	}
	return nil
}

func connect(qp *C.struct_ibv_qp) error {
	var port C.struct_ibv_port_attr
	C.query_port(qp.context, &port)
	attr := C.struct_ibv_qp_attr{
		port_num: 1, qp_access_flags: access, path_mtu: C.IBV_MTU_1024, dest_qp_num: qp.qp_num, timeout: 18, retry_cnt: 7,
		ah_attr: C.struct_ibv_ah_attr{dlid: port.lid, port_num: 1},
	}
	for _, mask := range []C.int{
		C.IBV_QP_PKEY_INDEX | C.IBV_QP_PORT | C.IBV_QP_ACCESS_FLAGS,
		C.IBV_QP_AV | C.IBV_QP_PATH_MTU | C.IBV_QP_DEST_QPN | C.IBV_QP_RQ_PSN | C.IBV_QP_MAX_DEST_RD_ATOMIC | C.IBV_QP_MIN_RNR_TIMER,
		C.IBV_QP_SQ_PSN | C.IBV_QP_TIMEOUT | C.IBV_QP_RETRY_CNT | C.IBV_QP_RNR_RETRY | C.IBV_QP_MAX_QP_RD_ATOMIC,
	} {
		attr.qp_state++
		if code := C.ibv_modify_qp(qp, &attr, mask|C.IBV_QP_STATE); code != 0 {
			return fmt.Errorf("the move to state %d gave %d", attr.qp_state, code)
		}
	}
	return nil
}
