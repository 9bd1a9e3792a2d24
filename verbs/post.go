package verbs

import (
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// SendWR is a request for the send queue (struct ibv_send_wr).
type SendWR struct {
	_      [0]func()
	WRID   uint64 // comes back in the completion
	Opcode Opcode
	Flags  SendFlags
	// SGList is the data of a send or write, or the place for the result of a read
	// or atomic. That memory is the adapter's until the request has completed.
	SGList []SGE
	// Inline is data in place of SGList, for a send or write. It needs no region,
	// and can be reused as soon as PostSend returns.
	Inline []byte
	Remote RemoteAddr // for writes, reads and atomics
	Imm    uint32     // immediate data, in host order
	// OpCompareSwap stores Swap if the remote word equals Compare. OpFetchAdd adds Add.
	Compare, Swap, Add uint64
}

// RecvWR is a request for the receive queue (struct ibv_recv_wr).
type RecvWR struct {
	_      [0]func()
	WRID   uint64 // comes back in the completion
	SGList []SGE
}

// PostSend queues requests, in order (ibv_post_send), and returns how many. If that
// is not all of them, the error is about wrs[n]; the earlier ones still run. It
// never waits for room: see [ErrQueueFull]. It keeps no reference to wrs.
//
// As on hardware, a bad key, range or right is not found here, but fails the
// request's completion.
func (qp *QP) PostSend(wrs ...SendWR) (n int, err error) {
	raceBegin()
	qp.send.mu.Lock()
	if qp.send.track == nil || qp.shared.State() < StateRTS || qp.device.client.Err() != nil {
		err = qp.notReady(&qp.send, "post send", StateRTS)
	} else {
		n, err = qp.postSend(wrs)
	}
	qp.send.mu.Unlock()
	raceEnd()
	return n, err
}

func (qp *QP) postSend(wrs []SendWR) (n int, err error) {
	q, queued := &qp.send, false
	for ; n < len(wrs); n++ {
		wr := &wrs[n]
		qp.lane.Anticipate(wr.Opcode, wr.Remote.Addr)
		if err = qp.checkSend(wr); err != nil {
			break
		}
		if q.next == q.limit && !q.findRoom() {
			err = errSendQueueFull
			break
		}
		var r ring.Request
		r.WRID, r.Position, r.Opcode, r.Flags, r.Imm = wr.WRID, q.next, wr.Opcode, wr.Flags|qp.always, wr.Imm
		r.SGList, r.Inline, r.Remote, r.Compare, r.Operand = wr.SGList, wr.Inline, wr.Remote, wr.Compare, wr.Add
		if wr.Opcode == OpCompareSwap {
			r.Operand = wr.Swap
		}
		if queued || !qp.lane.Execute(&r) {
			qp.shared.Send.Put(&r)
			queued = true
		}
		q.next++
	}
	d := qp.device
	if queued {
		d.ring(qp.slot)
	}
	if n > 0 && d.crowded.Load() != queued {
		d.crowded.Store(queued)
	}
	return n, err
}

func (q *workQueue) findRoom() bool {
	q.limit = q.track.Freed() + q.depth
	return q.next < q.limit
}

func (qp *QP) checkSend(wr *SendWR) error {
	const known = SendFence | SendSignaled | SendSolicited
	var err error
	switch {
	case wr.Opcode == 0 || wr.Opcode > OpFetchAdd:
		err = errs.Invalid("Opcode is %d, which is no operation; set it to OpSend, OpRDMAWrite or another", uint8(wr.Opcode))
	case wr.Flags&^known != 0:
		err = errs.Invalid("Flags has the unknown bits %v", wr.Flags&^known)
	case len(wr.SGList) > int(qp.layout.SendSGE):
		err = errs.New(syscall.ENOMEM, "SGList has %d entries, and the queue pair's MaxSendSGE is %d", len(wr.SGList), qp.layout.SendSGE)
	case len(wr.Inline) == 0:
		return nil
	case len(wr.Inline) > int(qp.layout.Inline):
		err = errs.New(syscall.ENOMEM, "Inline has %d B, and the queue pair's MaxInlineData is %d", len(wr.Inline), qp.layout.Inline)
	case len(wr.SGList) > 0:
		err = errs.Invalid("it has both Inline and SGList; use one")
	case wr.Opcode > OpSendWithImm:
		err = errs.Invalid("a %v cannot have Inline data; give it an SGList for its result", wr.Opcode)
	default:
		return nil
	}
	return failed(err, "post send on qp %v: request %d", qp.num, wr.WRID)
}

// PostRecv queues receives (ibv_post_recv), in the manner of PostSend. It works from
// the INIT state on. Each incoming send, and each write with immediate data,
// consumes the oldest.
func (qp *QP) PostRecv(wrs ...RecvWR) (n int, err error) {
	raceBegin()
	qp.recv.mu.Lock()
	if qp.recv.track == nil || qp.shared.State() < StateInit || qp.device.client.Err() != nil {
		err = qp.notReady(&qp.recv, "post receive", StateInit)
	} else {
		n, err = qp.postRecv(wrs)
	}
	qp.recv.mu.Unlock()
	raceEnd()
	return n, err
}

func (qp *QP) postRecv(wrs []RecvWR) (n int, err error) {
	for q := &qp.recv; n < len(wrs); n++ {
		wr := &wrs[n]
		if len(wr.SGList) > int(qp.layout.RecvSGE) {
			err = errs.Invalid("verbs: post receive on qp %v: request %d: SGList has %d entries, and the queue pair's MaxRecvSGE is %d",
				qp.num, wr.WRID, len(wr.SGList), qp.layout.RecvSGE)
			break
		}
		if q.next == q.limit && !q.findRoom() {
			err = errRecvQueueFull
			break
		}
		qp.shared.Recv.Put(q.next, wr.WRID, wr.SGList)
		q.next++
	}
	// The daemon looks at receives only when a message comes, or when it flushes.
	sys.Fence()
	if qp.shared.State() == StateErr {
		qp.device.ring(qp.slot)
	}
	return n, err
}

func (qp *QP) notReady(q *workQueue, doing string, needed QPState) error {
	err := qp.device.client.Err()
	if q.track == nil {
		err = errQPClosed
	} else if err == nil {
		err = errs.Invalid("the queue pair is in %v, and must first reach %v; call Connect or Modify", qp.shared.State(), needed)
	}
	return failed(err, "%s on qp %v", doing, qp.num)
}
