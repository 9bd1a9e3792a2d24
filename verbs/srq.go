package verbs

import (
	"sync"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/words"
)

// SRQInitAttr holds the options of CreateSRQ.
type SRQInitAttr struct {
	_      [0]func()
	MaxWR  int
	MaxSGE int // 0 means 1
}

// SRQAttr describes a shared receive queue (struct ibv_srq_attr).
type SRQAttr struct {
	_             [0]func()
	MaxWR, MaxSGE int
	Limit         int // 0 unless it is armed
}

// SRQ is a shared receive queue (struct ibv_srq). Each message for any of its queue
// pairs takes its oldest receive, and completes on that queue pair's RecvCQ. Its
// buffers must be in its own protection domain, and are never flushed.
type SRQ struct {
	handle
	made ctl.SRQ

	mu       sync.Mutex
	supplier *ring.Supplier
	stopped  bool
}

// CreateSRQ makes a shared receive queue (ibv_create_srq).
func (pd *PD) CreateSRQ(attr SRQInitAttr) (*SRQ, error) {
	d := pd.device
	srq := &SRQ{handle: handle{device: d}}
	err := d.control(func() error {
		request := ctl.CreateSRQ{PD: pd.id.Handle, Depth: int64(attr.MaxWR), SGE: int64(attr.MaxSGE)}
		if err := d.client.Call(ctl.OpCreateSRQ, request, &srq.made); err != nil {
			return pd.ifClosed(err, errPDClosed)
		}
		srq.supplier = d.arena.Supplier(srq.made.Layout)
		d.locked(func() { d.srqs[srq.made.Handle] = srq })
		return nil
	})
	if err != nil {
		return nil, d.failed(err, "create shared receive queue")
	}
	return srq, nil
}

// PostRecv queues receives (ibv_post_srq_recv), in the manner of [QP.PostSend].
func (srq *SRQ) PostRecv(wrs ...RecvWR) (n int, err error) {
	raceBegin()
	srq.mu.Lock()
	if err = srq.device.client.Err(); srq.stopped {
		err = errSRQClosed
	}
	for err == nil && n < len(wrs) {
		switch wr := &wrs[n]; {
		case len(wr.SGList) > int(srq.made.Layout.SGE):
			err = errs.Invalid("request %d: SGList has %s, and MaxSGE is %d", wr.WRID, words.Counted(len(wr.SGList), "entry"), srq.made.Layout.SGE)
		case srq.supplier.Put(wr.WRID, wr.SGList):
			n++
		default:
			err = errRecvQueueFull
		}
	}
	if srq.device.strict && n > 0 {
		srq.device.announce(ctl.Posted{SRQ: srq.made.Handle})
	}
	srq.mu.Unlock()
	raceEnd()
	if err != nil && err != errRecvQueueFull { //nolint:errorlint // it is never wrapped
		err = srq.device.failed(err, "post shared receive")
	}
	return n, err
}

// SetLimit asks for one EventSRQLimitReached, when a message leaves fewer than limit
// receives waiting (ibv_modify_srq with IBV_SRQ_LIMIT). 0 withdraws that.
func (srq *SRQ) SetLimit(limit int) error {
	err := srq.device.call(ctl.OpLimitSRQ, ctl.SRQLimit{Handle: srq.made.Handle, Limit: int64(limit)})
	return srq.device.failed(srq.ifClosed(err, errSRQClosed), "set the limit of a shared receive queue")
}

// Query returns the queue's attributes (ibv_query_srq).
func (srq *SRQ) Query() (SRQAttr, error) {
	var armed ctl.SRQLimit
	if err := srq.device.call(ctl.OpQuerySRQ, ctl.Handle{Handle: srq.made.Handle}, &armed); err != nil {
		return SRQAttr{}, srq.device.failed(srq.ifClosed(err, errSRQClosed), "query shared receive queue")
	}
	return SRQAttr{MaxWR: int(srq.made.Layout.Depth), MaxSGE: int(srq.made.Layout.SGE), Limit: int(armed.Limit)}, nil
}

// Close releases the queue (ibv_destroy_srq). It fails with EBUSY while a queue pair uses it.
func (srq *SRQ) Close() error {
	if srq == nil {
		return nil
	}
	d := srq.device
	destroy := func() error {
		// The daemon reuses the queue's memory at once, so no post may come between.
		srq.mu.Lock()
		defer srq.mu.Unlock()
		err := d.client.Call(ctl.OpDestroySRQ, ctl.Handle{Handle: srq.made.Handle})
		srq.stopped = err == nil
		return err
	}
	return d.failed(srq.close(destroy, func() {
		srq.stop()
		d.locked(func() { delete(d.srqs, srq.made.Handle) })
	}), "close shared receive queue")
}

func (srq *SRQ) stop() {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	srq.stopped = true
}
