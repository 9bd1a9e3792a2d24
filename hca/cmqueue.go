package hca

import (
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// maxCMQueues is what a process with the usual limit on open files could use.
	maxCMQueues = 1024
	// maxCMEvents bounds what a client can make wait by posting.
	maxCMEvents = 4 * maxCMIDs
)

// cmQueue holds the events of some identifiers: it is an event channel of rdma_cm. That with handle 0 comes with the session's.
type cmQueue struct {
	pipe   sys.FD
	events []cmEvent
	rung   bool // the pipe holds a word
}

type cmEvent struct {
	ctl.CMEvent
	why error
}

func (q *cmQueue) push(events ...cmEvent) {
	if q.events = append(q.events, events...); !q.rung && len(q.events) > 0 {
		q.rung = true
		q.pipe.Signal(1)
	}
}

// take removes the events of an identifier, with a listener's requests of which its user has not heard.
func (q *cmQueue) take(handle uint32) (taken []cmEvent) {
	theirs := map[uint32]bool{handle: true}
	q.events = slices.DeleteFunc(q.events, func(e cmEvent) bool {
		if e.Listener == handle || theirs[e.ID] {
			theirs[e.ID], taken = true, append(taken, e)
		}
		return theirs[e.ID]
	})
	if q.rung && len(q.events) == 0 {
		q.rung = !unsignal(q.pipe) // or else the client has the word, and is about to ask
	}
	return taken
}

func (ch *cmChannel) queue(handle uint32) (*cmQueue, error) {
	return lookup(ch.queues, "event channel", handle)
}

// newQueue returns the reading end of its pipe.
func (ch *cmChannel) newQueue(handle uint32) (sys.FD, error) {
	r, w, err := sys.NewPipe()
	if err != nil {
		return sys.NoFD, errs.New(err, "the daemon is out of resources: %v", err)
	}
	ch.queues[handle] = &cmQueue{pipe: w}
	return r, nil
}

func (ch *cmChannel) addQueue(c *call, _ nothing) error {
	if err := checkCount("event channels", len(ch.queues)-1, maxCMQueues); err != nil {
		return err
	}
	handle := ch.session.adapter.newHandle()
	r, err := ch.newQueue(handle)
	if err != nil {
		return err
	}
	defer r.Close()
	return c.replyWith([]sys.FD{r}, ctl.Handle{Handle: handle})
}

// removeQueue takes its identifiers with it, as closing a channel's descriptor does.
func (ch *cmChannel) removeQueue(c *call, request ctl.Handle) error {
	q, err := ch.queue(request.Handle)
	if err != nil {
		return err
	}
	for _, id := range ch.ids {
		if id.queue == q {
			id.forget()
		}
	}
	q.pipe.Close()
	delete(ch.queues, request.Handle)
	return c.reply()
}

func (ch *cmChannel) nextEvent(c *call, request ctl.Handle) error {
	q, err := ch.queue(request.Handle)
	if err != nil {
		return err
	}
	if q.rung = false; len(q.events) == 0 {
		return c.reply(ctl.CMEvent{})
	}
	e := q.events[0]
	q.events = q.events[1:]
	q.push()
	var words ctl.Text
	if e.why != nil {
		words = ctl.Text(e.why.Error())
	}
	return c.reply(e.CMEvent, words)
}

func (ch *cmChannel) migrate(c *call, request ctl.CMMigrate) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	to, err := ch.queue(request.Queue)
	if err != nil {
		return err
	}
	events := id.queue.take(id.handle)
	for _, e := range events {
		ch.ids[e.ID].queue = to
	}
	id.queue = to
	to.push(events...)
	return c.reply()
}

// post queues an event for a step that needs no message, in order with the identifier's others.
func (ch *cmChannel) post(c *call, request ctl.CMPost) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	waiting := 0
	for _, q := range ch.queues {
		waiting += len(q.events)
	}
	if waiting >= maxCMEvents {
		return errs.New(syscall.ENOMEM, "%d events are waiting already; take some", waiting)
	}
	id.queue.push(cmEvent{CMEvent: ctl.CMEvent{ID: id.handle, Type: request.Type, Status: request.Status}})
	return c.reply()
}
