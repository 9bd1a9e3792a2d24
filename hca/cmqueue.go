package hca

import (
	"cmp"
	"container/list"
	"errors"
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// maxCMPosts bounds the events that a client can make wait on one identifier by posting them.
const maxCMPosts = 1024

// maxCMEvents bounds them for all of its identifiers together.
const maxCMEvents = 4 * maxCMIDs

// cmQueue holds the events of some identifiers: it is an event channel of rdma_cm. That with handle 0 comes with the session's.
//
// The client's socket gets a word when the queue stops being empty. The reply to the call that empties it again tells
// the client to take that word out. A waiter only peeks at it, so one that is cancelled or interrupted hides no event.
type cmQueue struct {
	socket sys.FD
	ids    map[*cmID]struct{}
	events list.List // of *cmEvent, oldest first
}

type cmEvent struct {
	ctl.CMEvent
	why   error
	id    *cmID
	order uint64 // within its session
	place *list.Element
}

func (q *cmQueue) push(e *cmEvent) {
	if q.events.Len() == 0 {
		q.socket.Signal(1)
	}
	e.place = q.events.PushBack(e)
}

// remove takes events out of the queue, and leaves them with their identifiers.
func (q *cmQueue) remove(events ...*cmEvent) ctl.CMLevel {
	for _, e := range events {
		q.events.Remove(e.place)
	}
	return ctl.CMLevel{Emptied: len(events) > 0 && q.events.Len() == 0}
}

func (id *cmID) raise(event ctl.CMEvent, why error) {
	ch := id.channel
	ch.raised++
	ch.waiting++
	event.ID = id.handle
	e := &cmEvent{CMEvent: event, why: why, id: id, order: ch.raised}
	id.events = append(id.events, e)
	id.queue.push(e)
}

// family returns id with the requests of which its user has not heard. Those move and end with their listener.
func (id *cmID) family() (ids []*cmID, events []*cmEvent) {
	ids, events = []*cmID{id}, slices.Clone(id.events)
	for request := range id.unheard {
		ids, events = append(ids, request), append(events, request.events...)
	}
	return ids, events
}

func (id *cmID) moveTo(q *cmQueue) {
	if id.queue != nil {
		delete(id.queue.ids, id)
	}
	id.queue, q.ids[id] = q, struct{}{}
}

func (ch *cmChannel) queue(handle uint32) (*cmQueue, error) {
	if q := ch.queues[handle]; q != nil {
		return q, nil
	}
	return nil, errs.New(syscall.EBADF, "there is no event channel %d; it may have been destroyed", handle)
}

// newQueue returns the client's end of its socket.
func (ch *cmChannel) newQueue(handle uint32) (sys.FD, error) {
	if err := ch.session.adapter.admitChannel(ch.session.user); err != nil {
		return sys.NoFD, err
	}
	r, w, err := sys.NewSignalSocket()
	if err != nil {
		return sys.NoFD, err
	}
	ch.session.user.channels++
	ch.queues[handle] = &cmQueue{socket: w, ids: map[*cmID]struct{}{}}
	return r, nil
}

func (ch *cmChannel) addQueue(c *call, _ nothing) error {
	handle := ch.session.adapter.newHandle()
	r, err := ch.newQueue(handle)
	if err != nil {
		return err
	}
	defer r.Close()
	return c.replyWith([]sys.FD{r}, ctl.Handle{Handle: handle})
}

func (ch *cmChannel) removeQueue(c *call, request ctl.Handle) error {
	if _, err := ch.queue(request.Handle); err != nil {
		return err
	}
	ch.closeQueue(request.Handle)
	return c.reply()
}

// closeQueue takes its identifiers with it, as closing a channel's descriptor does.
func (ch *cmChannel) closeQueue(handle uint32) {
	q := ch.queues[handle]
	for id := range q.ids {
		id.forget()
	}
	q.socket.Close()
	ch.session.user.channels--
	delete(ch.queues, handle)
}

func (ch *cmChannel) nextEvent(c *call, request ctl.Handle) error {
	q, err := ch.queue(request.Handle)
	if err != nil {
		return err
	}
	if q.events.Len() == 0 {
		return c.reply(ctl.CMEvent{})
	}
	e, _ := q.events.Front().Value.(*cmEvent)
	e.CMLevel = q.remove(e)
	e.id.events = slices.Delete(e.id.events, 0, 1)
	ch.waiting--
	switch e.Type {
	case ctl.CMConnectRequest:
		e.id.leaveListener()
	case ctl.CMConnectResponse:
		e.confirm()
	}
	var words ctl.Text
	if e.why != nil {
		words = ctl.Text(e.why.Error())
	}
	return c.reply(e.CMEvent, words)
}

// confirm completes a connection at the moment when its client reads the reply, as librdmacm does in rdma_get_cm_event.
// If that cannot be done, the event stays a CONNECT_RESPONSE. Its status then says why, unless a later event does.
func (e *cmEvent) confirm() {
	if e.id.qp == nil {
		return
	}
	switch err := e.id.Confirm(); {
	case err == nil:
		e.Type = ctl.CMEstablished
	case !errors.Is(err, syscall.ECONNABORTED):
		e.Status, e.why = -int32(errs.Errno(err)), err
		e.id.channel.session.explain(ctl.FailedCM, err.Error())
	}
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
	id.leaveListener()
	ids, events := id.family()
	level := id.queue.remove(events...)
	for _, member := range ids {
		member.moveTo(to)
	}
	slices.SortFunc(events, func(a, b *cmEvent) int { return cmp.Compare(a.order, b.order) })
	for _, e := range events {
		to.push(e)
	}
	return c.reply(level)
}

// post queues an event for a step that needs no message, in order with the identifier's others.
func (ch *cmChannel) post(c *call, request ctl.CMPost) error {
	id, err := ch.id(request.ID)
	switch {
	case err != nil:
		return err
	case len(id.events) >= maxCMPosts:
		return errs.New(syscall.ENOMEM, "%d of the identifier's events are waiting already; take some", len(id.events))
	case ch.waiting >= maxCMEvents:
		return errs.New(syscall.ENOMEM, "%d events are waiting already; take some", ch.waiting)
	}
	id.raise(ctl.CMEvent{Type: request.Type, Status: request.Status, Tag: request.Tag}, nil)
	return c.reply()
}

// retract takes a posted event back, if it still waits.
func (ch *cmChannel) retract(c *call, request ctl.CMPost) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	var level ctl.CMLevel
	if i := slices.IndexFunc(id.events, func(e *cmEvent) bool { return e.Type == request.Type && e.Tag == request.Tag }); i >= 0 {
		level = id.queue.remove(id.events[i])
		id.events = slices.Delete(id.events, i, i+1)
		ch.waiting--
	}
	return c.reply(level)
}
