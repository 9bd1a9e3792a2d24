package verbs

import (
	"errors"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/words"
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
	q := &qp.send
	raceBegin()
	q.mu.Lock()
	switch {
	case q.track == nil || qp.shared.State() < StateRTS || qp.device.client.Err() != nil:
		err = qp.notReady(q, "post send", StateRTS)
	case len(wrs) > 0 && qp.lane.Begin(q.next, wrs[0].Opcode, wrs[0].Remote.Addr):
		for ; n < len(wrs); n++ {
			if wr := &wrs[n]; !qp.executePlain(wr) {
				var done bool
				if done, err = qp.execute(wr); !done {
					break
				}
			}
			q.next++
		}
		qp.lane.End()
	}
	if err == nil && n < len(wrs) {
		n, err = qp.enqueue(wrs, n)
	} else if qp.device.crowded.Load() && n > 0 {
		qp.device.crowded.Store(false)
	}
	q.mu.Unlock()
	raceEnd()
	return n, err
}

// executePlain tries the direct lane's short way, for a send or write of one piece.
func (qp *QP) executePlain(wr *SendWR) bool {
	q, lane, data := &qp.send, qp.lane, wr.Inline
	switch {
	case wr.Opcode != OpSend && wr.Opcode != OpRDMAWrite || wr.Flags&^SendSignaled != 0:
		return false
	case len(wr.SGList) == 0 && len(data) <= int(qp.layout.Inline):
	case len(wr.SGList) == 1 && len(data) == 0 && qp.layout.SendSGE > 0:
		data = lane.Source(&wr.SGList[0])
	default:
		return false
	}
	signaled := wr.Flags|qp.always == SendSignaled
	if q.next == q.limit && !q.findRoom() || signaled && !lane.CanSignal(q.next) {
		return false
	}
	done := wr.Opcode == OpSend && lane.Send(q.next, data) || wr.Opcode == OpRDMAWrite && lane.Write(q.next, data, &wr.Remote)
	if done && signaled {
		lane.Signal(wr.WRID, q.next, wr.Opcode, uint64(len(data)))
	}
	return done
}

// execute offers any request to the direct lane. A refusal is final: a second look at
// a full queue could find room, and would then give the daemon what the lane can do.
func (qp *QP) execute(wr *SendWR) (done bool, err error) {
	if wr.Opcode == OpBindMW {
		return false, nil // preparing it changes the window's key, so only enqueue may
	}
	r := requestFor(wr)
	if err := qp.prepare(wr, &r); err != nil {
		return false, qp.refusal(wr, err)
	}
	return qp.lane.Execute(&r), nil
}

// refusal says which request err is about, unless it is the routine full queue.
func (qp *QP) refusal(wr *SendWR, err error) error {
	if errors.Is(err, ErrQueueFull) {
		return err
	}
	return qp.device.failed(err, "post send on qp %v: request %d", qp.num, wr.WRID)
}

// enqueue gives the daemon the requests from wrs[first] on.
func (qp *QP) enqueue(wrs []SendWR, first int) (n int, err error) {
	for n = first; n < len(wrs); n++ {
		r := requestFor(&wrs[n])
		if err = qp.prepare(&wrs[n], &r); err != nil {
			err = qp.refusal(&wrs[n], err)
			break
		}
		qp.shared.Send.Put(&r)
		qp.send.next++
	}
	d := qp.device
	if n > first {
		if d.ring(qp.slot); d.strict {
			d.announce(ctl.Posted{QP: uint32(qp.num)})
			d.sendsHeld.Store(true)
		}
		if !d.crowded.Load() {
			d.crowded.Store(true)
		}
	}
	return n, err
}

// requestFor begins a request. Storing its slices through a pointer, as prepare
// would, makes the compiler move the caller's lists to the heap.
func requestFor(wr *SendWR) ring.Request { return ring.Request{SGList: wr.SGList, Inline: wr.Inline} }

// prepare checks a request, finds room for it, and fills in the rest of r.
func (qp *QP) prepare(wr *SendWR, r *ring.Request) error {
	q := &qp.send
	if err := qp.checkSend(wr); err != nil {
		return err
	}
	if q.next == q.limit && !q.findRoom() {
		return errSendQueueFull
	}
	r.WRID, r.Position, r.Opcode, r.Flags, r.Imm = wr.WRID, q.next, wr.Opcode, wr.Flags|qp.always, wr.Imm
	r.Remote = wr.Remote
	switch {
	case qp.kind == UD:
		r.SetDatagram(ring.Datagram{AH: wr.UD.AH.id.Handle, QPN: wr.UD.QPN, QKey: wr.UD.QKey})
	case wr.Opcode == OpFetchAdd:
		r.Operand = wr.Add
	case wr.Opcode == OpCompareSwap:
		r.Compare, r.Operand = wr.Compare, wr.Swap
	case wr.Opcode == OpLocalInv || wr.Opcode == OpSendWithInv:
		r.Imm = uint32(wr.InvalidateRKey)
	case wr.Opcode == OpBindMW:
		return wr.Bind.encode(qp.device, r)
	}
	return nil
}

func (q *workQueue) findRoom() bool {
	q.limit = q.track.Freed() + q.depth
	return q.next < q.limit
}

func (qp *QP) checkSend(wr *SendWR) error {
	const knownSendFlags = SendFence | SendSignaled | SendSolicited
	switch op := rules.Of(wr.Opcode); {
	case !op.Exists():
		return errs.Invalid("Opcode is %d, which is no operation; set it to OpSend, OpRDMAWrite or another", uint8(wr.Opcode))
	case wr.Flags&^knownSendFlags != 0:
		return errs.Invalid("Flags has the unknown bits %v", wr.Flags&^knownSendFlags)
	case qp.layout.SendDepth == 0:
		return errs.New(syscall.ENOMEM, "the queue pair's MaxSendWR is 0, so it can hold no request; set that in its Cap")
	case qp.kind == UD && wr.UD.AH == nil:
		return errs.Invalid("a request on a UD queue pair needs UD.AH")
	case qp.kind == UD && wr.UD.AH.device != qp.device:
		return errs.Invalid("its address handle belongs to another Device")
	case len(wr.SGList) > int(qp.layout.SendSGE):
		return errs.New(syscall.ENOMEM, "SGList has %s, and the queue pair's MaxSendSGE is %d", words.Counted(len(wr.SGList), "entry"), qp.layout.SendSGE)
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
	if qp.layout.RecvDepth == 0 && len(wrs) > 0 {
		err = errs.New(syscall.ENOMEM, "the queue pair's MaxRecvWR is 0, so it can hold no receive; set that in its Cap")
		return 0, qp.device.failed(err, "post receive on qp %v", qp.num)
	}
	for q := &qp.recv; n < len(wrs); n++ {
		wr := &wrs[n]
		if len(wr.SGList) > int(qp.layout.RecvSGE) {
			err = errs.Invalid("SGList has %s, and the queue pair's MaxRecvSGE is %d", words.Counted(len(wr.SGList), "entry"), qp.layout.RecvSGE)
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
	if qp.device.strict {
		qp.device.announce(ctl.Posted{QP: uint32(qp.num)})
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
