package verbs

import (
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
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
	InvalidateRKey     RKey    // for OpLocalInv and OpSendWithInv
	UD                 UDDest  // on a UD queue pair
	Bind               *MWBind // for OpBindMW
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
	q, d := &qp.send, qp.device
	raceBegin()
	q.mu.Lock()
	if q.track == nil || qp.shared.State() < StateRTS || d.client.Err() != nil {
		err, wrs = qp.notReady(q, "post send", StateRTS), nil
	}
	direct := len(wrs) > 0 && qp.lane.Begin(q.next, wrs[0].Opcode, wrs[0].Remote.Addr)
	for ; n < len(wrs); n++ {
		wr := &wrs[n]
		r := ring.Request{
			WRID: wr.WRID, Position: q.next, Opcode: wr.Opcode, Flags: wr.Flags | qp.always, Imm: wr.Imm,
			SGList: wr.SGList, Inline: wr.Inline, Remote: wr.Remote,
		}
		if !qp.isPlain(wr) || q.next == q.limit {
			if err = qp.prepare(wr, &r); err != nil {
				break
			}
		}
		if direct && !qp.lane.Execute(&r) {
			qp.lane.End()
			direct = false
		}
		if !direct {
			qp.shared.Send.Put(&r)
		}
		q.next++
	}
	if direct {
		qp.lane.End()
	} else if n > 0 {
		d.ring(qp.slot)
	}
	if n > 0 && d.crowded.Load() == direct {
		d.crowded.Store(!direct)
	}
	q.mu.Unlock()
	raceEnd()
	return n, err
}

const knownSendFlags = SendFence | SendSignaled | SendSolicited

// isPlain reports whether prepare would have nothing to refuse or to add. It is the
// usual case, and small enough to be inlined.
func (qp *QP) isPlain(wr *SendWR) bool {
	return wr.Opcode-1 < OpSendWithImm && wr.Flags&^knownSendFlags == 0 && qp.kind != UD &&
		len(wr.SGList) <= int(qp.layout.SendSGE) && len(wr.Inline) <= int(qp.layout.Inline) && len(wr.SGList)*len(wr.Inline) == 0
}

// prepare checks a request, finds room for it, and adds to r what is particular to its operation.
func (qp *QP) prepare(wr *SendWR, r *ring.Request) error {
	err := qp.checkSend(wr)
	if q := &qp.send; err == nil && q.next == q.limit && !q.findRoom() {
		return errSendQueueFull
	}
	switch {
	case err != nil:
	case qp.kind == UD:
		r.SetDatagram(ring.Datagram{AH: wr.UD.AH.id.Handle, QPN: wr.UD.QPN, QKey: wr.UD.QKey})
	case wr.Opcode == OpFetchAdd:
		r.Operand = wr.Add
	case wr.Opcode == OpCompareSwap:
		r.Compare, r.Operand = wr.Compare, wr.Swap
	case wr.Opcode == OpLocalInv || wr.Opcode == OpSendWithInv:
		r.Imm = uint32(wr.InvalidateRKey)
	case wr.Opcode == OpBindMW:
		err = wr.Bind.encode(qp.device, r)
	}
	if err != nil {
		return qp.device.failed(err, "post send on qp %v: request %d", qp.num, wr.WRID)
	}
	return nil
}

func (q *workQueue) findRoom() bool {
	q.limit = q.track.Freed() + q.depth
	return q.next < q.limit
}

func (qp *QP) checkSend(wr *SendWR) error {
	switch op := rules.Of(wr.Opcode); {
	case !op.Exists():
		return errs.Invalid("Opcode is %d, which is no operation; set it to OpSend, OpRDMAWrite or another", uint8(wr.Opcode))
	case wr.Flags&^knownSendFlags != 0:
		return errs.Invalid("Flags has the unknown bits %v", wr.Flags&^knownSendFlags)
	case qp.kind == UD && wr.UD.AH == nil:
		return errs.Invalid("a request on a UD queue pair needs UD.AH")
	case qp.kind == UD && wr.UD.AH.device != qp.device:
		return errs.Invalid("its address handle belongs to another Device")
	case len(wr.SGList) > int(qp.layout.SendSGE):
		return errs.New(syscall.ENOMEM, "SGList has %d entries, and the queue pair's MaxSendSGE is %d", len(wr.SGList), qp.layout.SendSGE)
	case len(wr.Inline) == 0:
	case len(wr.Inline) > int(qp.layout.Inline):
		return errs.New(syscall.ENOMEM, "Inline has %d B, and the queue pair's MaxInlineData is %d", len(wr.Inline), qp.layout.Inline)
	case len(wr.SGList) > 0:
		return errs.Invalid("it has both Inline and SGList; use one")
	case !op.Carries():
		return errs.Invalid("a %v cannot have Inline data; only sends and writes can", wr.Opcode)
	}
	return nil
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
	if qp.recv.srq != nil {
		return 0, qp.device.failed(errs.Invalid("it uses a shared receive queue; post there"), "post receive on qp %v", qp.num)
	}
	for q := &qp.recv; n < len(wrs); n++ {
		wr := &wrs[n]
		if len(wr.SGList) > int(qp.layout.RecvSGE) {
			err = errs.Invalid("SGList has %d entries, and the queue pair's MaxRecvSGE is %d", len(wr.SGList), qp.layout.RecvSGE)
			err = qp.device.failed(err, "post receive on qp %v: request %d", qp.num, wr.WRID)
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
	return qp.device.failed(err, "%s on qp %v", doing, qp.num)
}
