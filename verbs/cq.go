package verbs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/direct"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
)

// WC is a work completion (struct ibv_wc). After a failure only WRID, Status and QPN are meaningful.
type WC struct {
	_      [0]func()
	WRID   uint64
	Status Status
	Opcode WCOpcode
	Flags  WCFlags
	// ByteLen is the length of what was received, read or fetched, or written with
	// immediate data by the peer. It is 0 for the completion of a send or a write.
	ByteLen int
	Imm     uint32 // in host order, if Flags has WCWithImm
	QPN     QPN
}

// Err returns nil for a success, and otherwise the Status. [QP.Explain] says more.
func (wc *WC) Err() error {
	if wc.Status == StatusSuccess {
		return nil
	}
	return wc.Status
}

// CQInitAttr holds the options of CreateCQ.
type CQInitAttr struct {
	_ [0]func()
	// CQE is how many completions the queue can hold. One more overruns it.
	CQE int
	// Channel, if not nil, gets the events that ReqNotify asks for.
	Channel *CompChannel
}

// CQ is a completion queue (struct ibv_cq).
type CQ struct {
	handle
	layout   ring.CQLayout
	channel  *CompChannel
	producer *direct.Producer

	mu     sync.Mutex
	reader *ring.Reader // nil once closed

	parked atomic.Int32
	wake   chan struct{} // holds a token when a parked waiter should look again
	done   chan struct{}
}

// CreateCQ makes a completion queue (ibv_create_cq).
func (d *Device) CreateCQ(attr CQInitAttr) (*CQ, error) {
	cq := &CQ{handle: handle{device: d}, channel: attr.Channel, wake: make(chan struct{}, 1), done: make(chan struct{})}
	err := d.control(func() error {
		request := ctl.CreateCQ{Depth: int64(attr.CQE)}
		pipes := [ring.Listeners]sys.FD{ring.Waiters: d.waiters.signal, ring.Channel: sys.NoFD}
		if ch := attr.Channel; ch != nil {
			if ch.device != d {
				return errs.Invalid("Channel belongs to another Device")
			}
			request.Channel, pipes[ring.Channel] = ch.id.Handle, ch.pipe.signal
		}
		var made ctl.CQ
		if err := d.client.Call(ctl.OpCreateCQ, request, &made); err != nil {
			if attr.Channel != nil {
				return attr.Channel.ifClosed(err, errChannelClosed)
			}
			return err
		}
		cq.layout, cq.reader, cq.producer = made.Layout, d.arena.Reader(made.Layout), d.hub.OwnProducer(d.arena, made, pipes)
		d.locked(func() { d.cqs[cq.layout.Handle] = cq })
		return nil
	})
	if err != nil {
		return nil, failed(err, "create completion queue")
	}
	return cq, nil
}

// CQE returns how many completions the queue can hold.
func (cq *CQ) CQE() int { return int(cq.layout.Depth) }

// Poll moves completions into wcs, and returns how many (ibv_poll_cq). It never
// waits. Those of one work queue come in the order of their requests.
//
// An error means that the queue itself is of no more use. It matches EOVERFLOW
// after an overrun, which also moves the queue pairs that use it to ERR.
func (cq *CQ) Poll(wcs []WC) (n int, err error) {
	cq.mu.Lock()
	r := cq.reader
	if r == nil {
		cq.mu.Unlock()
		return 0, failed(errCQClosed, "poll")
	}
	pending, overran := r.Begin()
	if pending && !overran {
		for ; n < len(wcs); n++ {
			c, queue := r.Next()
			if c == nil {
				break
			}
			wc := &wcs[n]
			wc.WRID, wc.Status, wc.Opcode, wc.Flags = c.WRID, c.Status, c.Opcode, c.Flags
			wc.ByteLen, wc.Imm, wc.QPN = int(c.ByteLen), c.Imm, queue.QPN
		}
		r.End()
	}
	cq.mu.Unlock()

	switch {
	case n > 0:
		raceObserve()
		return n, nil
	case overran:
		return 0, cq.reportOverrun()
	}
	if err := cq.device.client.Err(); err != nil {
		return 0, failed(err, "poll")
	}
	return 0, nil
}

func (cq *CQ) reportOverrun() error {
	// The daemon may not know yet. If it has gone, the overrun is still the first thing that went wrong.
	_ = cq.device.client.Call(ctl.OpOverrunCQ, ctl.Handle{Handle: cq.layout.Handle})
	return errs.New(syscall.EOVERFLOW, "verbs: poll: the completion queue overran its %d entries, and is unusable; "+
		"poll more often, or make it as deep as the work queues that feed it", cq.layout.Depth)
}

// Wait is like Poll, but returns only with at least one completion or an error. It
// polls for a moment, and then sleeps without holding a thread.
//
// When ctx ends it returns ctx's error; no completion is lost, and posted work goes on.
// It is independent of ReqNotify and of the queue's channel.
func (cq *CQ) Wait(ctx context.Context, wcs []WC) (int, error) {
	if len(wcs) == 0 {
		return 0, errs.Invalid("verbs: wait: wcs has no room for a completion")
	}
	for pace := (spin.Waiter{}); ; {
		if n, err := cq.Poll(wcs); n > 0 || err != nil {
			return n, err
		}
		if !pace.Again(cq.device.crowded.Load()) {
			return cq.park(ctx, wcs)
		}
	}
}

func (cq *CQ) park(ctx context.Context, wcs []WC) (int, error) {
	cq.parked.Add(1)
	defer func() {
		// The event that this waiter used up was the others' too.
		if cq.parked.Add(-1) > 0 {
			cq.nudge()
		}
	}()
	for {
		cq.withReader(func(r *ring.Reader) { r.Arm(ring.Waiters, false) })
		if n, err := cq.Poll(wcs); n > 0 || err != nil {
			return n, err
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-cq.wake:
		case <-cq.done:
		case <-cq.device.client.Context().Done():
		}
	}
}

func (cq *CQ) nudge() {
	select {
	case cq.wake <- struct{}{}:
	default:
	}
}

// withReader runs use, and reports true, if the queue is still open.
func (cq *CQ) withReader(use func(*ring.Reader)) bool {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.reader != nil {
		use(cq.reader)
	}
	return cq.reader != nil
}

// ReqNotify asks for one event on the queue's channel (ibv_req_notify_cq), at the
// next completion to arrive. Those that are there already cause none, so poll again
// after this call. With solicitedOnly, only a failure or the receive of a message
// that was sent with SendSolicited counts.
func (cq *CQ) ReqNotify(solicitedOnly bool) error {
	if !cq.withReader(func(r *ring.Reader) { r.Arm(ring.Channel, solicitedOnly) }) {
		return failed(errCQClosed, "request notification")
	}
	return failed(cq.device.client.Err(), "request notification")
}

// Close releases the queue (ibv_destroy_cq), and wakes its waiters. It fails with
// EBUSY while a queue pair uses it.
func (cq *CQ) Close() error {
	d := cq.device
	destroy := func() error {
		// The daemon reuses the queue's memory at once, so no poll may come between.
		cq.mu.Lock()
		defer cq.mu.Unlock()
		err := d.client.Call(ctl.OpDestroyCQ, ctl.Handle{Handle: cq.layout.Handle})
		if err == nil {
			cq.reader = nil
		}
		return err
	}
	return failed(cq.close(destroy, func() {
		cq.stop()
		d.locked(func() { delete(d.cqs, cq.layout.Handle) })
	}), "close completion queue")
}

func (cq *CQ) stop() {
	cq.mu.Lock()
	cq.reader = nil
	cq.mu.Unlock()
	close(cq.done)
	cq.device.hub.Drop(cq.producer)
}
