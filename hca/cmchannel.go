package hca

import (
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
	ids     map[uint32]*cmID
	queues  map[uint32]*cmQueue
	raised  uint64 // events so far
	waiting int    // events in all queues
}

// cmID is the cm.User of an identifier.
type cmID struct {
	*cm.ID
	channel *cmChannel
	queue   *cmQueue
	handle  uint32
	qp      *queuePair // for the daemon to move, from its connecting or accepting on
	timer   timer
	events  []*cmEvent // that wait in its queue, oldest first

	listener *cmID              // of a request, until the user has heard of it
	unheard  map[*cmID]struct{} // a listener's such requests

	librdmacm bool // see ctl.CMCreate
	muted     bool // it is a request of librdmacm's that has not been accepted
}

func (s *session) openCM(c *call, _ nothing) error {
	if s.events != nil {
		return errs.New(syscall.EBUSY, "rdma_cm is open on this connection already")
	}
	ch := &cmChannel{session: s, ids: map[uint32]*cmID{}, queues: map[uint32]*cmQueue{}}
	r, err := ch.newQueue(0)
	if err != nil {
		return err
	}
	defer r.Close()
	s.events = ch
	return c.replyWith([]sys.FD{r})
}

// close takes leave of every peer, as the kernel does for a process that has died.
func (ch *cmChannel) close() {
	for handle := range ch.queues {
		ch.closeQueue(handle)
	}
}

func (ch *cmChannel) newID(queue *cmQueue) *cmID {
	a := ch.session.adapter
	id := &cmID{channel: ch, handle: a.newHandle()}
	id.moveTo(queue)
	id.timer.fire = func() { id.HandleTimeout(a.now) }
	ch.ids[id.handle] = id
	return id
}

// id gives ENOENT for an unknown identifier, as Linux does in every call.
func (ch *cmChannel) id(handle uint32) (*cmID, error) {
	if id := ch.ids[handle]; id != nil {
		return id, nil
	}
	return nil, errs.New(syscall.ENOENT, "there is no identifier %d; it or its event channel has been destroyed", handle)
}

func (ch *cmChannel) create(c *call, request ctl.CMCreate) error {
	a := ch.session.adapter
	if request.Space != ctl.SpaceTCP && request.Space != ctl.SpaceUDP {
		return errs.New(syscall.EOPNOTSUPP, "port space %#x is not supported; it must be TCP or UDP", uint16(request.Space))
	}
	if _, err := ch.session.host.device(request.Device); err != nil && request.Device != ctl.AnyDevice {
		return err
	}
	if err := checkCount("identifiers", len(ch.ids), maxCMIDs); err != nil {
		return err
	}
	queue, err := ch.queue(request.Queue)
	if err != nil {
		return err
	}
	id := ch.newID(queue)
	id.librdmacm = request.Librdmacm
	id.ID = a.manager.NewID(request.Space, ch.session.host.index, int(request.Device), id)
	return c.reply(ctl.Handle{Handle: id.handle})
}

func (ch *cmChannel) destroy(c *call, request ctl.Handle) error {
	id, err := ch.id(request.Handle)
	if err != nil {
		return err
	}
	ids, events := id.family()
	level := id.queue.remove(events...)
	for _, member := range ids {
		member.forget()
	}
	return c.reply(level)
}

// forget ends an identifier whose events have left its queue, or go with that.
func (id *cmID) forget() {
	ch := id.channel
	id.Destroy(ch.session.adapter.now)
	id.leaveListener()
	ch.waiting -= len(id.events)
	delete(id.queue.ids, id)
	delete(ch.ids, id.handle)
	id.qp, id.events = nil, nil
}

func (id *cmID) leaveListener() {
	if id.listener != nil {
		delete(id.listener.unheard, id)
		id.listener = nil
	}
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
	return ch.act(c, request.Handle, func(id *cmID, _ time.Duration) error { return id.portError(id.Listen()) })
}

func (ch *cmChannel) setOption(c *call, request ctl.CMOption) error {
	return ch.act(c, request.ID, func(id *cmID, _ time.Duration) error {
		switch request.Name {
		case ctl.CMReuseAddr:
			return id.SetReuse(request.On)
		case ctl.CMAFOnly:
			return id.SetAFOnly(request.On)
		}
		return errs.Invalid("there is no option %d", request.Name)
	})
}

func (ch *cmChannel) disconnect(c *call, request ctl.Handle) error {
	a := ch.session.adapter
	id, err := ch.id(request.Handle)
	if err == nil {
		err = id.Disconnect(a.now)
	}
	if err != nil {
		return err
	}
	if id.qp == nil || id.qp.unplugged {
		return c.reply()
	}
	// As after a move to ERR, nothing may land once the call has returned.
	a.quiesce(id.qp.client, "disconnecting", []*queuePair{id.qp}, func() { _ = c.reply() })
	return nil
}

func (ch *cmChannel) reject(c *call, request ctl.CMOffer) error {
	reason := uint16(cm.ReasonConsumer)
	if request.RefuseECE {
		reason = cm.ReasonECE
	}
	return ch.act(c, request.ID, func(id *cmID, now time.Duration) error { return id.Reject(now, &request.Param, reason) })
}

func (ch *cmChannel) connect(c *call, request ctl.CMOffer) error {
	return ch.act(c, request.ID, func(id *cmID, now time.Duration) error {
		if id.Space == ctl.SpaceUDP { // a lookup needs no queue pair
			return id.Connect(now, &request.Param)
		}
		return id.offer(now, &request, id.Connect)
	})
}

func (ch *cmChannel) accept(c *call, request ctl.CMOffer) error {
	return ch.act(c, request.ID, func(id *cmID, now time.Duration) error { return id.offer(now, &request, id.Accept) })
}

// offer connects or accepts, and changes nothing if that fails.
func (id *cmID) offer(now time.Duration, request *ctl.CMOffer, step func(time.Duration, *ctl.CMParam) error) (err error) {
	const longestTimeout = 31
	if err := checkRange("the acknowledgement time-out", int64(request.AckTimeout), 0, longestTimeout); err != nil {
		return err
	}
	p, oldQP, oldOptions := &request.Param, id.qp, id.Options
	id.Options = cm.Options{Manual: request.Manual, TOS: request.TOS, AckTimeout: ib.AckTimeout(request.AckTimeout)}
	switch s := id.channel.session; {
	case !request.Manual:
		if err = id.tie(p.QPN); err == nil {
			p.SRQ = id.qp.srq != nil
			err = step(now, p)
		}
	case s.adapter.qps[p.QPN] != nil && s.adapter.qps[p.QPN].client.user != s.user && !s.owns(s.adapter.qps[p.QPN].client): // whose connection would look stale
		err = errs.Invalid("qp %v is not yours", p.QPN)
	default:
		err = step(now, p)
	}
	if err != nil {
		id.qp, id.Options = oldQP, oldOptions
		return err
	}
	id.muted = false
	return nil
}

// tie gives id a queue pair for the daemon to move.
func (id *cmID) tie(num ib.QPN) error {
	s, want := id.channel.session, ib.RC
	if id.Space == ctl.SpaceUDP {
		want = ib.UD
	}
	q := s.adapter.qps[num]
	switch {
	case q == nil || !s.owns(q.client):
		return errs.Invalid("it has no queue pair, or that has been closed; make one for this identifier first")
	case q.kind != want:
		return errs.Invalid("its queue pair is %v, and its port space needs %v", q.kind, want)
	case id.Path.Port != nil && (q.port == nil || &q.port.manager != id.Path.Port):
		return errs.Invalid("its queue pair is not on %v, which its address needs", s.adapter.ports[id.Path.Port.Index])
	case want == ib.RC && id.qp == nil && q.machine.State() != ib.StateInit: // or a rejection would flush another connection
		return notInInit(q)
	}
	id.qp = q
	return nil
}

func notInInit(q *queuePair) error {
	return errs.Invalid("its queue pair is in %v, and must be left in INIT", q.machine.State())
}

func (ch *cmChannel) establish(c *call, request ctl.Handle) error {
	return ch.act(c, request.Handle, func(id *cmID, _ time.Duration) error { return id.Establish() })
}

func (ch *cmChannel) qpAttr(c *call, request ctl.CMQPQuery) error {
	id, err := ch.id(request.ID)
	if err != nil {
		return err
	}
	attr, mask, err := id.QPAttr(request.State)
	if err != nil {
		return err
	}
	return c.reply(ctl.ModifyQP{Attr: ctl.PackQPAttr(attr), Mask: mask})
}

// The methods below make a cmID the cm.User of its identifier.

func (id *cmID) Notify(e ctl.CMEvent, why error) {
	if why != nil {
		id.channel.session.explain(ctl.FailedCM, why.Error())
	}
	if e.Type == ctl.CMConnectRequest {
		e.Listener = id.listener.handle
	} else if id.muted {
		return
	}
	id.raise(e, why)
}

func (id *cmID) Admit(request *cm.ID) cm.User {
	// Requests that their senders have withdrawn no longer count in the backlog, and still wait here.
	if len(id.channel.ids) >= maxCMIDs || len(id.unheard) >= 2*cm.Backlog {
		return nil
	}
	child := id.channel.newID(id.queue)
	child.ID, child.listener, child.librdmacm, child.muted = request, id, id.librdmacm, id.librdmacm
	if id.unheard == nil {
		id.unheard = map[*cmID]struct{}{}
	}
	id.unheard[child] = struct{}{}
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
	err := q.modify(attr, cm.ToRTR)
	if attr.State = ib.StateRTS; err == nil {
		err = q.modify(attr, cm.ToRTS)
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
