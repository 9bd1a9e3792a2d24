package verbs

import (
	"context"
	"errors"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/sys"
)

// AsyncEvent is something that no completion reports (struct ibv_async_event). Its
// Type says which of QP, CQ, SRQ and Port is set.
type AsyncEvent struct {
	_    [0]func()
	Type EventType
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
	Port int
	// Why explains an event that is a failure, and is otherwise nil.
	Why error
}

// GetAsyncEvent waits for the device's next event (ibv_get_async_event), which needs
// no acknowledgement. Those of objects that have been closed are discarded.
//
// When the daemon dies there is one EventDeviceFatal, and errors after it.
func (d *Device) GetAsyncEvent(ctx context.Context) (AsyncEvent, error) {
	for {
		var e ctl.Event
		var words ctl.Text
		if err := d.call(ctl.OpNextEvent, nil, &e, &words); err != nil {
			if !errors.Is(err, errDeviceClosed) && !d.toldFatal.Swap(true) {
				return AsyncEvent{Type: EventDeviceFatal, Why: err}, nil
			}
			return AsyncEvent{}, d.failed(err, "get asynchronous event")
		}
		if e.Pending > 1 {
			offer(d.eventful) // for another goroutine that waits
		}
		if e.Pending > 0 {
			if event, open := d.resolve(e, words); open {
				return event, nil
			}
			continue
		}
		select {
		case <-ctx.Done():
			return AsyncEvent{}, ctx.Err()
		case <-d.eventful:
		case <-d.client.Context().Done():
		}
	}
}

func (d *Device) resolve(e ctl.Event, words ctl.Text) (event AsyncEvent, open bool) {
	if event.Type = e.Type; words != "" {
		event.Why = errors.New(string(words))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch e.Type {
	case EventPortActive, EventPortErr:
		event.Port, open = int(e.Object), true
	case EventDeviceFatal:
		open = true
	case EventCQErr:
		event.CQ, open = d.cqs[e.Object]
	case EventSRQLimitReached:
		event.SRQ, open = d.srqs[e.Object]
	default:
		event.QP, open = d.qps[QPN(e.Object)]
	}
	return event, open
}

// offer leaves a token in a channel of capacity 1, unless one is there.
func offer(tokens chan struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
	}
}

// Now reads the clock that completion timestamps come from, in nanoseconds
// (ibv_query_rt_values_ex). Only differences between its readings mean anything.
// It runs slow on a fabric with a slowdown.
func (d *Device) Now() int64 { return sys.Monotonic() / d.slowdown }
