package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
)

// raise queues an asynchronous event. Clients hear of it once the loop has settled.
func (cl *client) raise(e event) {
	if cl.events.len() == 0 {
		cl.adapter.eventful = append(cl.adapter.eventful, cl)
	}
	cl.events.push(e)
}

func (a *adapter) announceEvents() {
	for _, cl := range a.eventful {
		cl.showEvents()
	}
	a.eventful = emptied(a.eventful)
}

// showEvents tells a client whether it has events. A C program polls the pipe itself, so that
// holds a word just while there is an event. In Go it also wakes CQ.Wait, and is read at once.
func (cl *client) showEvents() {
	if cl.freed {
		return
	}
	pending, shown := cl.events.len() > 0, cl.terse && cl.waiters.PipeLength() > 0
	if pending && !shown {
		cl.waiters.Signal(uint64(ring.AsyncEvents))
	} else if shown && !pending {
		unsignal(cl.waiters)
	}
}

// withdrawEvents follows the destruction of an object.
func (cl *client) withdrawEvents(kind sourceKind, number uint32) {
	had := cl.events.drop(eventSource{kind, number})
	if had {
		cl.showEvents()
	}
}

func (cl *client) nextEvent(c *call, _ nothing) error {
	if cl.events.len() == 0 {
		return c.reply(ctl.Event{})
	}
	e := cl.events.pop()
	cl.showEvents()
	var words ctl.Text
	if e.why != nil {
		words = ctl.Text(e.why.Error())
	}
	return c.reply(ctl.Event{Pending: uint32(cl.events.len() + 1), Type: e.kind, Object: e.object}, words)
}

// Raise makes a queuePair the qp.Adapter of its machine, with Address, Bind and Invalidate.
func (q *queuePair) Raise(kind ib.EventType) {
	q.client.raise(event{kind, uint32(q.num), q.machine.Failure()})
}
