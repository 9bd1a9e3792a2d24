package hca

import (
	"slices"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// maxCMIDs bounds a channel's identifiers, and so its events: each has only a few.
const maxCMIDs = 1 << 16

// cmChannel is a session's use of rdma_cm: its identifiers, and their events.
type cmChannel struct {
	session *session
	pipe    sys.FD
	ids     map[uint32]*cmID
	events  []cmEvent
	rung    bool // the pipe holds a word
}

type cmEvent struct {
	ctl.CMEvent
	why error
}

// cmID is the cm.User of an identifier.
type cmID struct {
	*cm.ID
	channel  *cmChannel
	handle   uint32
	listener uint32     // of a request
	qp       *queuePair // from its connecting or accepting on
	timer    timer
}

func (s *session) openCM(c *call, _ nothing) error {
	if s.events != nil {
		return errs.New(syscall.EBUSY, "rdma_cm is open on this connection already")
	}
	r, w, err := sys.NewPipe()
	if err != nil {
		return errs.New(err, "the daemon is out of resources: %v", err)
	}
	defer r.Close()
	s.events = &cmChannel{session: s, pipe: w, ids: map[uint32]*cmID{}}
	return c.replyWith([]sys.FD{r})
}

// close takes leave of every peer, as the kernel does for a process that has died.
func (ch *cmChannel) close() {
	for _, id := range ch.ids {
		id.Destroy(ch.session.adapter.now)
	}
	ch.pipe.Close()
	ch.ids, ch.events = nil, nil
}

func (ch *cmChannel) newID() *cmID {
	a := ch.session.adapter
	id := &cmID{channel: ch, handle: a.newHandle()}
	id.timer.fire = func() { id.HandleTimeout(a.now) }
	ch.ids[id.handle] = id
	return id
}

func (ch *cmChannel) id(handle uint32) (*cmID, error) { return lookup(ch.ids, "identifier", handle) }

func (ch *cmChannel) create(c *call, request ctl.CMCreate) error {
	a := ch.session.adapter
	if request.Space != ctl.SpaceTCP && request.Space != ctl.SpaceUDP {
		return errs.New(syscall.EOPNOTSUPP, "port space %#x is not supported; it must be TCP or UDP", uint16(request.Space))
	}
	if _, err := a.device(request.Device); err != nil && request.Device != ctl.AnyDevice {
		return err
	}
	if err := checkCount("identifiers", len(ch.ids), maxCMIDs); err != nil {
		return err
	}
	id := ch.newID()
	id.ID = a.manager.NewID(request.Space, int(request.Device), id)
	return c.reply(ctl.Handle{Handle: id.handle})
}

func (ch *cmChannel) destroy(c *call, request ctl.Handle) error {
	if _, err := ch.id(request.Handle); err != nil {
		return err
	}
	// A listener takes with it the requests of which its user has not heard.
	gone := []uint32{request.Handle}
	for _, e := range ch.events {
		if e.Listener == request.Handle {
			gone = append(gone, e.ID)
		}
	}
	for _, handle := range gone {
		if id := ch.ids[handle]; id != nil {
			id.Destroy(ch.session.adapter.now)
			id.qp = nil
			delete(ch.ids, handle)
		}
	}
	ch.events = slices.DeleteFunc(ch.events, func(e cmEvent) bool { return ch.ids[e.ID] == nil })
	return c.reply()
}

// act runs a call that has no result.
func (ch *cmChannel) act(c *call, handle uint32, do func(id *cmID, now time.Duration) error) error {
	id, err := ch.id(handle)
	if err == nil {
		err = do(id, ch.session.adapter.now)
	}
	if err != nil {
		return err
	}
	return c.reply()
}

func (ch *cmChannel) listen(c *call, request ctl.Handle) error {
	return ch.act(c, request.Handle, func(id *cmID, _ time.Duration) error { return id.Listen() })
}

func (ch *cmChannel) disconnect(c *call, request ctl.Handle) error {
	return ch.act(c, request.Handle, (*cmID).Disconnect)
}

func (ch *cmChannel) reject(c *call, request ctl.CMOffer) error {
	return ch.act(c, request.ID, func(id *cmID, now time.Duration) error { return id.Reject(now, &request.Param) })
}

func (ch *cmChannel) connect(c *call, request ctl.CMOffer) error {
	return ch.act(c, request.ID, func(id *cmID, now time.Duration) error {
		if id.Space == ctl.SpaceUDP { // a lookup needs no queue pair
			return id.Connect(now, &request.Param, false)
		}
		return id.offer(now, &request.Param, id.Connect)
	})
}

func (ch *cmChannel) accept(c *call, request ctl.CMOffer) error {
	return ch.act(c, request.ID, func(id *cmID, now time.Duration) error { return id.offer(now, &request.Param, id.Accept) })
}

// offer ties id to its queue pair, and takes a step with that.
func (id *cmID) offer(now time.Duration, p *ctl.CMParam, step func(time.Duration, *ctl.CMParam, bool) error) error {
	s, want := id.channel.session, ib.RC
	if id.Space == ctl.SpaceUDP {
		want = ib.UD
	}
	q := s.adapter.qps[p.QPN]
	switch {
	case q == nil || q.client.user != s.user || q.client.pid != s.peer.PID:
		return errs.Invalid("it has no queue pair, or that has been closed; make one for this identifier first")
	case q.kind != want:
		return errs.Invalid("its queue pair is %v, and its port space needs %v", q.kind, want)
	case id.Path.Port != nil && (q.port == nil || &q.port.manager != id.Path.Port):
		return errs.Invalid("its queue pair is not on %v, which its address needs", s.adapter.ports[id.Path.Port.Index])
	case want == ib.RC && id.qp == nil && q.machine.State() != ib.StateInit: // or a rejection would flush another connection
		return notInInit(q)
	}
	old := id.qp
	id.qp = q
	err := step(now, p, q.srq != nil)
	if err != nil {
		id.qp = old
	}
	return err
}

func notInInit(q *queuePair) error {
	return errs.Invalid("its queue pair is in %v, and must be left in INIT", q.machine.State())
}

func (ch *cmChannel) nextEvent(c *call, _ nothing) error {
	if ch.rung = false; len(ch.events) == 0 {
		return c.reply(ctl.CMEvent{})
	}
	e := ch.events[0]
	ch.events = ch.events[1:]
	ch.ring()
	var words ctl.Text
	if e.why != nil {
		words = ctl.Text(e.why.Error())
	}
	return c.reply(e.CMEvent, words)
}

func (ch *cmChannel) ring() {
	if !ch.rung && len(ch.events) > 0 {
		ch.rung = true
		ch.pipe.Signal(1)
	}
}

// The methods below make a cmID the cm.User of its identifier.

func (id *cmID) Notify(e ctl.CMEvent, why error) {
	ch := id.channel
	if e.ID = id.handle; e.Type == ctl.CMConnectRequest {
		e.Listener = id.listener
	}
	ch.events = append(ch.events, cmEvent{e, why})
	if ch.ring(); why != nil {
		ch.session.explain(ctl.FailedCM, why.Error())
	}
}

func (id *cmID) Admit(request *cm.ID) cm.User {
	// Requests that their senders have withdrawn no longer count in the backlog, and still wait here.
	if ch := id.channel; len(ch.ids) >= maxCMIDs || len(ch.events) >= 4*cm.Backlog {
		return nil
	}
	child := id.channel.newID()
	child.ID, child.listener = request, id.handle
	return child
}

func (id *cmID) SetTimer(when time.Duration) { id.channel.session.adapter.timers.set(&id.timer, when) }

func (id *cmID) Ready(attr ib.QPAttr) error {
	q := id.qp
	if q.unplugged {
		return errs.Invalid("its queue pair has been closed")
	}
	// So it has no lanes, and no poster to wait for.
	if q.machine.State() != ib.StateInit {
		return notInInit(q)
	}
	attr.State = ib.StateRTR
	err := q.modify(attr, ib.AttrState|ib.AttrAccessFlags|ib.AttrAV|ib.AttrPathMTU|ib.AttrDestQPN|ib.AttrRQPSN|ib.AttrMaxDestRdAtomic|ib.AttrMinRNRTimer)
	if attr.State = ib.StateRTS; err == nil {
		err = q.modify(attr, ib.AttrState|ib.AttrSQPSN|ib.AttrTimeout|ib.AttrRetryCount|ib.AttrRNRRetry|ib.AttrMaxRdAtomic)
	}
	return err
}

func (id *cmID) Flush(why error) {
	if q := id.qp; q != nil && !q.unplugged {
		// Settling takes the lanes back, as after any failure.
		q.machine.Fail(errs.New(ib.StatusWRFlushErr, "%v", why))
		q.client.adapter.reconsider(q)
	}
}
