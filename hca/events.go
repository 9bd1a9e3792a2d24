package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
)

// maxEvents holds a few for every queue pair. Beyond it the oldest are lost.
const maxEvents = 4 * ring.MaxQPs

type event struct {
	kind   ib.EventType
	object uint32 // a handle, or a port's number
	why    error  // may be nil
}

// raise queues an asynchronous event. Clients hear of it once the loop has settled.
func (cl *client) raise(e event) {
	if len(cl.events) == 0 {
		cl.adapter.eventful = append(cl.adapter.eventful, cl)
	}
	cl.events = keepLatest(cl.events, e, maxEvents)
}

func (a *adapter) announceEvents() {
	for _, cl := range a.eventful {
		if !cl.freed {
			cl.waiters.Signal(uint64(ring.AsyncEvents))
		}
	}
	a.eventful = emptied(a.eventful)
}

func (cl *client) nextEvent(c *call, _ nothing) error {
	if len(cl.events) == 0 {
		return c.reply(ctl.Event{})
	}
	e := cl.events[0]
	if cl.events = cl.events[1:]; len(cl.events) > 0 {
		cl.waiters.Signal(uint64(ring.AsyncEvents)) // so that the pipe is readable while there is one
	}
	var words ctl.Text
	if e.why != nil {
		words = ctl.Text(e.why.Error())
	}
	return c.reply(ctl.Event{Pending: uint32(len(cl.events) + 1), Type: e.kind, Object: e.object}, words)
}

// Raise makes a queuePair the qp.Adapter of its machine, with Address, Bind and Invalidate.
func (q *queuePair) Raise(kind ib.EventType) {
	q.client.raise(event{kind, uint32(q.num), q.machine.Failure()})
}
