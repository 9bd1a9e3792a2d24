package verbs

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/direct"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
)

// QPInitAttr holds the options of CreateQP (struct ibv_qp_init_attr).
type QPInitAttr struct {
	_              [0]func()
	Type           QPType
	SendCQ, RecvCQ *CQ // may be the same
	// SRQ, if not nil, supplies the receives, and Cap's sizes for those are ignored.
	SRQ *SRQ
	// Cap gives the sizes. If it is all zero, each queue gets 128 requests of 4 entries,
	// with 64 bytes of inline data. Only MaxInlineData is rounded up, to 16 bytes for
	// each of MaxSendSGE.
	Cap QPCap
	// SignalAll gives every send request a completion, as if it had SendSignaled.
	SignalAll bool
}

// workQueue is the poster's end of a send or receive queue.
type workQueue struct {
	mu       sync.Mutex
	cq       *CQ
	receives *ring.RecvQueue // nil in the send queue, and with an SRQ
	srq      *ring.Supplier
	track    *ring.Track // nil once closed
	next     uint64
	limit    uint64 // next may run up to here without a look at the track
	depth    uint64
}

// QP is a queue pair (struct ibv_qp).
type QP struct {
	handle
	kind     QPType
	num      QPN
	slot     uint32
	layout   ring.QPLayout
	shared   ring.QP
	always   SendFlags
	firstPSN PSN
	port     atomic.Int32

	send workQueue
	lane *direct.Lane // guarded by send.mu
	recv workQueue
}

// CreateQP makes a queue pair in the RESET state (ibv_create_qp).
func (pd *PD) CreateQP(attr QPInitAttr) (*QP, error) {
	d := pd.device
	qp := &QP{handle: handle{device: d}, kind: attr.Type, firstPSN: PSN(0).Add(rand.Uint64())}
	if attr.SignalAll {
		qp.always = SendSignaled
	}
	qp.port.Store(1)
	err := d.control(func() error {
		request, err := pd.qpRequest(attr)
		if err != nil {
			return err
		}
		var made ctl.QP
		if err := d.client.Call(ctl.OpCreateQP, request, &made); err != nil {
			err = attr.SendCQ.ifClosed(attr.RecvCQ.ifClosed(err, errCQClosed), errCQClosed)
			if attr.SRQ != nil {
				err = attr.SRQ.ifClosed(err, errSRQClosed)
			}
			return pd.ifClosed(err, errPDClosed)
		}
		if attr.SRQ != nil {
			qp.recv.srq = attr.SRQ.supplier
		} else {
			qp.recv.receives = &qp.shared.Recv
		}
		qp.num, qp.slot, qp.layout, qp.shared = made.Num, made.Slot, made.Layout, d.arena.QP(made.Layout)
		qp.send.cq, qp.send.depth = attr.SendCQ, uint64(made.Layout.SendDepth)
		qp.recv.cq, qp.recv.depth = attr.RecvCQ, uint64(made.Layout.RecvDepth)
		qp.lane = d.hub.NewLane(qp.num, qp.shared.QPShared, d.space.Domain(pd.id.Handle))
		qp.restart(made.Queues)
		d.locked(func() { d.qps[qp.num] = qp })
		return nil
	})
	if err != nil {
		return nil, d.failed(err, "create queue pair")
	}
	return qp, nil
}

func (pd *PD) qpRequest(attr QPInitAttr) (ctl.CreateQP, error) {
	switch {
	case attr.SendCQ == nil || attr.RecvCQ == nil:
		return ctl.CreateQP{}, errs.Invalid("SendCQ and RecvCQ must both be set; they may be the same")
	case attr.SendCQ.device != pd.device || attr.RecvCQ.device != pd.device || attr.SRQ != nil && attr.SRQ.device != pd.device:
		return ctl.CreateQP{}, errs.Invalid("its queues must belong to the same Device as its protection domain")
	}
	var srq uint32
	if attr.SRQ != nil {
		srq = attr.SRQ.made.Handle
	}
	c := attr.Cap
	if c.MaxSendWR|c.MaxRecvWR|c.MaxSendSGE|c.MaxRecvSGE|c.MaxInlineData == 0 {
		c = QPCap{MaxSendWR: 128, MaxRecvWR: 128, MaxSendSGE: 4, MaxRecvSGE: 4, MaxInlineData: 64}
	}
	return ctl.CreateQP{
		Type: attr.Type, PD: pd.id.Handle, SendCQ: attr.SendCQ.id.Handle, RecvCQ: attr.RecvCQ.id.Handle, SRQ: srq,
		SendDepth: int64(c.MaxSendWR), RecvDepth: int64(c.MaxRecvWR),
		SendSGE: int64(c.MaxSendSGE), RecvSGE: int64(c.MaxRecvSGE), Inline: int64(c.MaxInlineData), SignalAll: attr.SignalAll,
	}, nil
}

// restart empties both queues, and gives them new names or, with zeros, closes them.
// The caller holds both of their locks.
func (qp *QP) restart(ids ctl.QueueIDs) {
	qp.send.restart(ids.Send, qp.num)
	qp.recv.restart(ids.Recv, qp.num)
	qp.lane.Reset(ids.Send)
}

func (q *workQueue) restart(id ring.QueueID, num QPN) {
	old := q.track
	q.track, q.next, q.limit = nil, 0, 0
	if id != 0 {
		q.track = &ring.Track{ID: id, QPN: num, Receives: q.receives, SRQ: q.srq}
	}
	q.cq.withReader(func(r *ring.Reader) {
		if old != nil {
			r.Forget(old)
		}
		if q.track != nil {
			r.Follow(q.track)
		}
	})
}

// withoutPosts runs change while no post is in progress.
func (qp *QP) withoutPosts(change func() error) error {
	qp.send.mu.Lock()
	defer qp.send.mu.Unlock()
	qp.recv.mu.Lock()
	defer qp.recv.mu.Unlock()
	return change()
}

func (qp *QP) awaitPosts() { _ = qp.withoutPosts(func() error { return nil }) }

func (qp *QP) stop() {
	_ = qp.withoutPosts(func() error {
		qp.restart(ctl.QueueIDs{})
		return nil
	})
}

// Num returns the queue pair's number.
func (qp *QP) Num() QPN { return qp.num }

// Type returns the queue pair's transport service.
func (qp *QP) Type() QPType { return qp.kind }

// Cap returns the queue pair's sizes.
func (qp *QP) Cap() QPCap { return qp.layout.Cap() }

func (qp *QP) id() ctl.Handle { return ctl.Handle{Handle: uint32(qp.num)} }

// call makes a control call on the queue pair. doing has a %v for its number.
func (qp *QP) call(doing string, op ctl.Op, request any, results ...any) error {
	return qp.device.failed(qp.ifClosed(qp.device.call(op, request, results...), errQPClosed), doing, qp.num)
}

// Modify sets the attributes that mask names (ibv_modify_qp). Each change of state
// needs some and allows others; the error names every one that is missing or not
// allowed. A call that fails changes nothing.
//
// A move to StateErr flushes all posted work. A move to StateReset discards it,
// along with its completions that have not been polled.
func (qp *QP) Modify(attr QPAttr, mask AttrMask) error {
	var ids ctl.QueueIDs
	modify := func() error {
		return qp.device.client.Call(ctl.OpModifyQP, ctl.ModifyQP{Num: qp.num, Mask: mask, Attr: ctl.PackQPAttr(attr)}, &ids)
	}
	err := qp.device.control(func() error {
		if mask&AttrState == 0 || attr.State != StateReset {
			return modify()
		}
		return qp.withoutPosts(func() error {
			err := modify()
			if err == nil {
				qp.restart(ids)
			}
			return err
		})
	})
	if err == nil && mask&AttrPort != 0 {
		qp.port.Store(int32(attr.Port))
	}
	return qp.device.failed(qp.ifClosed(err, errQPClosed), "modify qp %v", qp.num)
}

// Query returns all of the attributes (ibv_query_qp).
func (qp *QP) Query() (QPAttr, error) {
	var packed ctl.QPAttr
	if err := qp.call("query qp %v", ctl.OpQueryQP, qp.id(), &packed); err != nil {
		return QPAttr{}, err
	}
	attr := packed.Unpack()
	attr.Cap = qp.Cap()
	return attr, nil
}

// Explain says, in words and numbers, why the queue pair is in the ERR or SQE state.
// The result matches the Status that this gave, and is nil in any other state.
func (qp *QP) Explain() error {
	var why ctl.Explanation
	var words ctl.Text
	if err := qp.call("explain qp %v", ctl.OpExplainQP, qp.id(), &why, &words); err != nil || words == "" {
		return err
	}
	return errs.New(why.Status, "verbs: qp %v: %s", qp.num, words)
}

// LastDrop says why the fabric last dropped a packet that the queue pair sent, or one
// that was meant for it, which hardware would do in silence. It is empty if none has
// been dropped since the last reset.
func (qp *QP) LastDrop() (string, error) {
	var words ctl.Text
	err := qp.call("ask qp %v for its last drop", ctl.OpLastDrop, qp.id(), &words)
	return string(words), err
}

// Close releases the queue pair in any state (ibv_destroy_qp). Its posted work gets
// no completions, and those that have not been polled are removed. It fails with
// EBUSY while the queue pair is attached to a multicast group.
func (qp *QP) Close() error {
	if qp == nil {
		return nil
	}
	d := qp.device
	destroy := func() error {
		return qp.withoutPosts(func() error {
			err := d.client.Call(ctl.OpDestroyQP, qp.id())
			if err == nil || d.client.Err() != nil {
				qp.restart(ctl.QueueIDs{})
			}
			return err
		})
	}
	return d.failed(qp.close(destroy, func() { d.locked(func() { delete(d.qps, qp.num) }) }), "close qp %v", qp.num)
}
