package verbs

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/direct"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/words"
)

// pollsPerGosched lets an embedded daemon run beside goroutines that poll in a loop.
// It would otherwise wait 10 ms for one of them to be preempted.
const pollsPerGosched = 512

// A reader on the heels of a stream takes each cache line from under its producer.
// So after catching up with one, Wait lets it get ahead. A ping-pong, which has at
// most two completions at a time, is never delayed.
const (
	streamBatch = 3
	headStart   = 1500 * time.Nanosecond
)

// WC is a work completion (struct ibv_wc). After a failure only WRID, Status and QPN are meaningful.
type WC struct {
	_      [0]func()
	WRID   uint64
	Status Status
	Opcode WCOpcode
	Flags  WCFlags
	// ByteLen is the length of what was received, read or fetched, or written with
	// immediate data by the peer. It means nothing for a send or a write.
	// For a datagram it counts the GRHSize bytes before the payload.
	ByteLen         int
	Imm             uint32 // in host order, if Flags has WCWithImm
	InvalidatedRKey RKey   // if Flags has WCWithInv
	QPN             QPN
	// SrcQPN, SLID and SL say where a datagram came from.
	SrcQPN QPN
	SLID   LID
	SL     uint8
	// Timestamp is when it completed, by [Device.Now], if the queue has Timestamps.
	Timestamp int64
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
	// Timestamps fills in each completion's Timestamp.
	Timestamps bool
}

// CQ is a completion queue (struct ibv_cq).
type CQ struct {
	handle
	id      ctl.Handle
	depth   atomic.Int32
	channel *CompChannel // may be nil

	mu         sync.Mutex
	reader     *ring.Reader // nil once closed
	emptyPolls uint

	habit   spin.Habit
	chasing atomic.Bool // the last Wait caught up with a stream
	parked  atomic.Int32
	wake    chan struct{} // holds a token when a parked waiter should look again
	done    chan struct{}
}

// CreateCQ makes a completion queue (ibv_create_cq).
func (d *Device) CreateCQ(attr CQInitAttr) (*CQ, error) {
	cq := &CQ{handle: handle{device: d}, channel: attr.Channel, wake: make(chan struct{}, 1), done: make(chan struct{})}
	err := d.control(func() error {
		request := ctl.CreateCQ{Depth: int64(attr.CQE), Timestamps: attr.Timestamps}
		pipes := direct.Pipes{ring.Waiters: d.waiters.signal, ring.Channel: sys.NoFD}
		if ch := attr.Channel; ch != nil {
			if ch.device != d {
				return errs.Invalid("Channel belongs to another Device")
			}
			request.Channel, pipes[ring.Channel] = ch.id.Handle, ch.pipe.signal
		}
		var made ring.CQLayout
		if err := d.client.Call(ctl.OpCreateCQ, request, &made); err != nil {
			if attr.Channel != nil {
				return attr.Channel.ifClosed(err, errChannelClosed)
			}
			return err
		}
		cq.id.Handle, cq.reader = made.Handle, d.arena.Reader(made)
		cq.depth.Store(int32(made.Depth))
		d.hub.AddCQ(made.Handle, pipes)
		d.locked(func() { d.cqs[cq.id.Handle] = cq })
		return nil
	})
	if err != nil {
		return nil, d.failed(err, "create completion queue")
	}
	return cq, nil
}

// CQE returns how many completions the queue can hold.
func (cq *CQ) CQE() int { return int(cq.depth.Load()) }

// Resize changes how many completions the queue can hold, and keeps those that it has
// (ibv_resize_cq). It fails with EINVAL if they would not fit.
func (cq *CQ) Resize(cqe int) error {
	d := cq.device
	return d.failed(d.control(func() error {
		err := errCQClosed
		cq.withReader(func(r *ring.Reader) {
			var moved ring.CQLayout
			if err = d.client.Call(ctl.OpResizeCQ, ctl.ResizeCQ{Handle: cq.id.Handle, Depth: int64(cqe)}, &moved); err == nil {
				r.Moved(moved)
				cq.depth.Store(int32(moved.Depth))
			}
		})
		return err
	}), "resize completion queue")
}

// Poll moves completions into wcs, and returns how many (ibv_poll_cq). It does not
// wait for any. Those of one work queue come in the order of their requests.
//
// An error means that the queue itself is of no more use. It matches EOVERFLOW
// after an overrun, which also moves the queue pairs that use it to ERR.
func (cq *CQ) Poll(wcs []WC) (n int, err error) {
	cq.mu.Lock()
	r := cq.reader
	if r == nil {
		cq.mu.Unlock()
		return 0, cq.device.failed(errCQClosed, "poll")
	}
	pending, overran := r.Begin()
	if pending && !overran {
		for ; n < len(wcs); n++ {
			c, queue := r.Next()
			if c == nil {
				break
			}
			wc := &wcs[n]
			wc.WRID, wc.Status, wc.Opcode, wc.Flags = c.WRID, c.Status, c.Opcode, WCFlags(c.Flags)
			wc.ByteLen, wc.Imm, wc.InvalidatedRKey, wc.QPN = int(c.ByteLen), c.Imm, 0, queue.QPN
			wc.SrcQPN, wc.SLID, wc.SL, wc.Timestamp = c.SrcQPN, c.SLID, c.SL, c.Timestamp
			if wc.Flags&WCWithInv != 0 {
				wc.Imm, wc.InvalidatedRKey = 0, RKey(c.Imm)
			}
		}
		r.End()
	} else {
		r.Anticipate()
		cq.emptyPolls++
	}
	giveWay := cq.device.embedded && cq.emptyPolls%pollsPerGosched == 0
	cq.mu.Unlock()

	switch {
	case n > 0:
		raceObserve()
		return n, nil
	case overran:
		return 0, cq.reportOverrun()
	case giveWay:
		runtime.Gosched()
	}
	cq.device.releaseSends()
	if err := cq.device.client.Err(); err != nil {
		return 0, cq.device.failed(err, "poll")
	}
	return 0, nil
}

func (cq *CQ) reportOverrun() error {
	// The daemon may not know yet. If it has gone, the overrun is still the first thing that went wrong.
	if err := cq.device.client.Call(ctl.OpOverrunCQ, cq.id); errors.Is(err, syscall.EIO) {
		return failed(err, "poll") // a fault broke it
	}
	return errs.New(syscall.EOVERFLOW, "verbs: poll: the completion queue overran its %s, and is unusable; "+
		"poll more often, or make it as deep as the work queues that feed it", words.Counted(cq.CQE(), "entry"))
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
	var pace spin.Waiter
	if cq.device.crowded.Load() {
		pace.Habit = &cq.habit
	} else if cq.chasing.Load() {
		spin.For(headStart)
	}
	for {
		if n, err := cq.Poll(wcs); n > 0 || err != nil {
			if chasing := n >= streamBatch && n < len(wcs); chasing != cq.chasing.Load() {
				cq.chasing.Store(chasing)
			}
			return n, err
		}
		if !pace.Again() {
			return cq.park(ctx, wcs)
		}
	}
}

func (cq *CQ) park(ctx context.Context, wcs []WC) (int, error) {
	cq.parked.Add(1)
	defer func() {
		// The event that this waiter used up was the others' too.
		if cq.parked.Add(-1) > 0 {
			offer(cq.wake)
		}
	}()
	for {
		cq.withReader(func(r *ring.Reader) { r.Arm(ring.Waiters, false) })
		if n, err := cq.Poll(wcs); n > 0 || err != nil {
			return n, err
		}
		select {
		case <-ctx.Done():
			// Programs end it when a peer hangs up, which must not overtake that peer's last message.
			if n, err := cq.Poll(wcs); n > 0 || err != nil {
				return n, err
			}
			return 0, ctx.Err()
		case <-cq.wake:
		case <-cq.done:
		case <-cq.device.client.Context().Done():
		}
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
		return cq.device.failed(errCQClosed, "request notification")
	}
	if cq.channel != nil {
		cq.channel.noteArming()
	}
	cq.device.releaseSends()
	return cq.device.failed(cq.device.client.Err(), "request notification")
}

// Close releases the queue (ibv_destroy_cq), wakes its waiters, and takes its unread events
// off its channel. It fails with EBUSY while a queue pair uses it.
func (cq *CQ) Close() error {
	if cq == nil {
		return nil
	}
	d := cq.device
	destroy := func() error {
		// The daemon reuses the queue's memory at once, so no poll may come between.
		cq.mu.Lock()
		defer cq.mu.Unlock()
		err := d.client.Call(ctl.OpDestroyCQ, cq.id)
		if err == nil {
			cq.reader = nil
		}
		return err
	}
	return d.failed(cq.close(destroy, func() {
		cq.stop()
		d.locked(func() { delete(d.cqs, cq.id.Handle) })
		if cq.channel != nil {
			cq.channel.collect(cq)
		}
	}), "close completion queue")
}

func (cq *CQ) stop() {
	cq.mu.Lock()
	cq.reader = nil
	cq.mu.Unlock()
	close(cq.done)
	cq.device.hub.RemoveCQ(cq.id.Handle)
}
