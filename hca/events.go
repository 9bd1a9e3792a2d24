package hca

import (
	"fmt"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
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
		if !cl.freed && len(cl.events) > 0 {
			cl.waiters.Signal(uint64(ring.AsyncEvents))
		}
	}
	a.eventful = emptied(a.eventful)
}

// skipStaleEvents drops the oldest events while their objects are gone, for a client of the C library.
// Its program polls the pipe, and would be led into a call that blocks.
func (cl *client) skipStaleEvents() {
	for cl.terse && len(cl.events) > 0 && !cl.has(cl.events[0]) {
		cl.events = cl.events[1:]
	}
}

// withdrawEvents follows the destruction of an object.
func (cl *client) withdrawEvents() {
	had := len(cl.events) > 0
	if cl.skipStaleEvents(); had && len(cl.events) == 0 && !cl.freed {
		unsignal(cl.waiters)
	}
}

func (cl *client) has(e event) bool {
	switch e.kind {
	case ib.EventPortActive, ib.EventPortErr, ib.EventDeviceFatal:
		return true
	case ib.EventCQErr:
		return cl.cqs[e.object] != nil
	case ib.EventSRQLimitReached:
		return cl.srqs[e.object] != nil
	default:
		return cl.qps[ib.QPN(e.object)] != nil
	}
}

// unsignal takes a word back from a pipe, given its writing end, and reports whether there was one.
// It opens a reading end of its own, since the client can make the one that it was given block.
func unsignal(pipe sys.FD) bool {
	fd, err := syscall.Open(fmt.Sprint("/proc/self/fd/", int(pipe)), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false // a client that asks is told that there is no event
	}
	defer sys.FD(fd).Close()
	var word [8]byte
	return sys.FD(fd).Read(word[:]) > 0
}

func (cl *client) nextEvent(c *call, _ nothing) error {
	if len(cl.events) == 0 {
		return c.reply(ctl.Event{})
	}
	e := cl.events[0]
	cl.events = cl.events[1:]
	if cl.skipStaleEvents(); len(cl.events) > 0 {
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
