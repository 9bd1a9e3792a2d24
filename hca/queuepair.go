package hca

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/words"
)

// QP numbers below firstQPN are for management, and lastQPN+1 means multicast.
const (
	firstQPN ib.QPN = 0x10
	lastQPN  ib.QPN = 0xfffffe
)

// inlinePerSGE is the size of an SGE. Inline data takes the place of a WQE's SGEs, so adapters
// accept that much of it unasked, and programs have come to rely on that.
const inlinePerSGE = 16

type queuePair struct {
	ring.QP
	client         *client
	kind           ib.QPType
	num            ib.QPN
	slot           uint32
	layout         ring.QPLayout
	room           extent
	pd             *protectionDomain
	sendCQ, recvCQ *completionQueue
	srq            *sharedQueue // nil if it has its own receive queue
	groups         []membership
	machine        *qp.Machine
	timer          timer
	flow           *flow // nil until it has used the subnet
	luck           luck
	strict         *strictQP // nil unless the daemon is

	queues
	path
	home      *port // where it is counted: its port, or the last that it had
	published ib.QPState

	// Of a peer on another host.
	peerIsDaemon bool
	piggyback    piggyback
	refusal      error // what it has said of the NAK for refusedPSN
	refusedPSN   ib.PSN

	out, in      *lane
	holds        int    // operations that keep its lanes from opening
	direct       uint64 // requests that the direct lane ran
	drops        uint64
	lastDrop     error
	warnedOfDrop bool

	scheduled, touched, answering, blocked bool
	unplugged                              bool // it gets no more turns and no more packets
	gone                                   bool // its shared memory must not be read
}

// path is where a queue pair's packets go, as its attributes last said.
type path struct {
	port *port
	destination
	mtu   ib.MTU
	dest  ib.QPN
	pkey  ib.PKey
	level uint8 // of service
}

var errOverrun = errs.Invalid("its completion queue has overrun or failed; make a new one")

func (cl *client) createQP(c *call, request ctl.CreateQP) error {
	a := cl.adapter
	var srq *sharedQueue
	var srqErr error
	if request.SRQ != 0 {
		srq, srqErr = cl.srq(request.SRQ)
		request.RecvDepth, request.RecvSGE = 0, 0
	}
	pd, pdErr := cl.pd(request.PD)
	sendCQ, sendErr := cl.cq(request.SendCQ)
	recvCQ, recvErr := cl.cq(request.RecvCQ)
	err := cmp.Or(checkType(request.Type), pdErr, sendErr, recvErr, srqErr,
		checkRange("MaxSendWR", request.SendDepth, 0, maxQPWR), checkRange("MaxRecvWR", request.RecvDepth, 0, maxQPWR),
		checkRange("MaxSendSGE", request.SendSGE, 0, maxSGE), checkRange("MaxRecvSGE", request.RecvSGE, 0, maxSGE),
		checkRange("MaxInlineData", request.Inline, 0, maxInline),
		checkCount("queue pairs", len(cl.qps), ring.MaxQPs),
		checkCount("queue pairs on this host", len(a.qps), int(lastQPN-firstQPN)))
	if err != nil {
		return err
	}
	if sendCQ.overrun || recvCQ.overrun {
		return errOverrun
	}
	q := &queuePair{client: cl, home: cl.device.ports[0], kind: request.Type, pd: pd, srq: srq, sendCQ: sendCQ, recvCQ: recvCQ, layout: ring.QPLayout{
		SendDepth: uint32(request.SendDepth), RecvDepth: uint32(request.RecvDepth),
		SendSGE: uint32(request.SendSGE), RecvSGE: uint32(request.RecvSGE), Inline: uint32(request.Inline),
	}}
	q.layout.Inline = max(q.layout.Inline, q.layout.SendSGE*inlinePerSGE)
	if q.room, err = cl.arena.take(q.layout.Size()); err != nil {
		return err
	}
	q.layout.Offset = q.room.offset
	q.QP, q.num, q.queues = cl.arena.QP(q.layout), a.newQPN(), a.newQueues()
	config := qp.Config{
		Type: q.kind, Num: q.num, Cap: q.layout.Cap(), PortMTU: cl.device.ports[0].mtu, Burst: a.burst(),
		Queues: q, Adapter: q, Memory: q.memory(pd), RecvMemory: q.memory(q.recvPD()), Privileged: cl.user.uid == 0,
	}
	if cl.strict != nil {
		q.beStrict(&config, request.SignalAll)
	}
	q.machine = qp.New(config)
	q.luck = a.newLuck(cl.device.host)
	q.timer.fire = func() { a.schedule(q) }

	if len(cl.freeSlots) == 0 {
		cl.freeSlots, cl.slots = append(cl.freeSlots, uint32(len(cl.slots))), append(cl.slots, nil)
	}
	last := len(cl.freeSlots) - 1
	q.slot, cl.freeSlots = cl.freeSlots[last], cl.freeSlots[:last]
	a.qps[q.num], cl.qps[q.num], cl.slots[q.slot] = q, q, q
	sendCQ.users[q], recvCQ.users[q], a.counted[q] = struct{}{}, struct{}{}, struct{}{}
	a.setKnown(q.num, true)
	pd.qps++
	if srq != nil {
		srq.qps++
	}
	return c.reply(ctl.QP{Layout: q.layout, Queues: q.ids, Num: q.num, Slot: q.slot, Send: q.Send.Geometry(cl.arena.Arena), Recv: q.Recv.Geometry(cl.arena.Arena)})
}

func checkType(t ib.QPType) error {
	switch {
	case t == ib.RC || t == ib.UC || t == ib.UD:
		return nil
	case t > ib.UD:
		return errs.New(syscall.EOPNOTSUPP, "queue pairs of type %d are not supported; Type must be RC, UC or UD", t)
	}
	return errs.Invalid("Type is %v; it must be RC, UC or UD", t)
}

// recvPD returns the domain that receive buffers must be in.
func (q *queuePair) recvPD() *protectionDomain {
	if q.srq != nil {
		return q.srq.pd
	}
	return q.pd
}

// newQPN counts up, so that packets for a closed queue pair do not reach a new one.
func (a *adapter) newQPN() ib.QPN {
	for {
		if a.lastQPN++; a.lastQPN < firstQPN || a.lastQPN > lastQPN {
			a.lastQPN = firstQPN
		}
		if a.qps[a.lastQPN] == nil {
			return a.lastQPN
		}
	}
}

func (cl *client) qp(num ib.QPN) (*queuePair, error) {
	q, err := lookup(cl.qps, "queue pair", num)
	if err == nil && q.unplugged {
		return nil, errs.Invalid("queue pair %v is being closed", num)
	}
	return q, err
}

func (cl *client) modifyQP(c *call, request ctl.ModifyQP) error {
	q, err := cl.qp(request.Num)
	if err != nil {
		return err
	}
	cl.adapter.quiesce(cl, "modifying a queue pair", []*queuePair{q}, func() {
		if err := q.modify(request.Attr.Unpack(), request.Mask); err != nil {
			c.fail(err)
		} else {
			_ = c.reply(q.ids)
		}
	})
	return nil
}

func (q *queuePair) modify(attr ib.QPAttr, mask ib.AttrMask) error {
	a := q.client.adapter
	if _, err := q.client.qp(q.num); err != nil {
		return err
	}
	defer a.reconsider(q)
	switch {
	case mask&ib.AttrState == 0 && q.machine.State() == ib.StateReset:
		return errs.Invalid("mask lacks AttrState, and no attribute can change in RESET")
	case mask&ib.AttrState != 0 && attr.State == ib.StateInit && (q.sendCQ.overrun || q.recvCQ.overrun):
		return errOverrun
	}
	if mask == ib.AttrState && attr.State == ib.StateReset {
		q.returnShared()
	}
	if q.machine.State() == ib.StateSQE {
		a.taken = -int(q.layout.SendDepth) // whatever is not flushed now would run after the recovery
	}
	if err := q.machine.Modify(attr, mask, q.checkPath); err != nil {
		return err
	}
	q.luck.modified(&attr, mask)
	if attr = q.machine.Attr(); attr.State == ib.StateReset {
		if q.strict != nil {
			q.strict.clear()
		}
		q.client.arena.zero(q.room)
		q.queues, q.lastDrop, q.refusal = a.newQueues(), nil, nil
		q.setPath(path{})
		return nil
	}
	p := q.client.device.ports[attr.Port-1]
	to := path{port: p, destination: q.destination, mtu: attr.PathMTU, dest: attr.DestQPN, pkey: p.pkeys[attr.PKeyIndex], level: attr.AV.SL}
	if mask&ib.AttrAV != 0 || p != q.port && q.connected() { // another port may be of the other IP version
		to.destination = a.locate(p, &attr.AV)
	}
	q.setPath(to)
	return nil
}

// checkPath checks the attributes that depend on the port.
func (q *queuePair) checkPath(attr *ib.QPAttr, mask ib.AttrMask) error {
	d := q.client.device
	p, err := d.port(int64(attr.Port))
	if err != nil {
		return err
	}
	err = checkRange("PKeyIndex", int64(attr.PKeyIndex), 0, int64(len(p.pkeys)-1))
	if mask&ib.AttrAV != 0 {
		err = cmp.Or(err, d.checkAV(attr.AV))
		if attr.AV.IsGlobal && attr.AV.GRH.DGID.IsMulticast() && p.link != nil {
			return errs.Invalid("AV.GRH.DGID, %v, is a group, to which only a UD queue pair can send", attr.AV.GRH.DGID)
		}
		if err == nil && attr.AV.Port != p.num {
			return errs.Invalid("AV.Port is %d, and the queue pair is on port %d", attr.AV.Port, p.num)
		}
	}
	if err == nil && mask&ib.AttrPathMTU != 0 && attr.PathMTU > p.mtu {
		return errs.Invalid("PathMTU is %v, and the port's MTU only %v", attr.PathMTU, p.mtu)
	}
	return err
}

// reconsider lets a queue pair whose attributes have changed run, and its lanes open.
func (a *adapter) reconsider(q *queuePair) {
	a.schedule(q)
	a.touch(q)
	if peer := a.qps[q.dest]; peer != nil {
		a.touch(peer)
	}
}

func (cl *client) queryQP(c *call, request ctl.Handle) error {
	q, err := cl.qp(ib.QPN(request.Handle))
	if err != nil {
		return err
	}
	q.catchUp()
	return c.reply(ctl.PackQPAttr(q.machine.Attr()))
}

func (cl *client) explainQP(c *call, request ctl.Handle) error {
	q, err := cl.qp(ib.QPN(request.Handle))
	if err != nil {
		return err
	}
	why := q.machine.Failure()
	if why == nil {
		return c.reply(ctl.Explanation{})
	}
	status, _ := errors.AsType[ib.Status](why)
	return c.reply(ctl.Explanation{Status: status}, ctl.Text(why.Error()))
}

func (cl *client) lastDrop(c *call, request ctl.Handle) error {
	q, err := cl.qp(ib.QPN(request.Handle))
	if err != nil {
		return err
	}
	if q.lastDrop == nil {
		return c.reply()
	}
	return c.reply(ctl.Text(q.lastDrop.Error()))
}

func (cl *client) destroyQP(c *call, request ctl.Handle) error {
	q, err := cl.qp(ib.QPN(request.Handle))
	if err != nil {
		return err
	}
	if len(q.groups) > 0 {
		return errs.New(syscall.EBUSY, "it is still attached to %s; detach it first", words.Counted(len(q.groups), "multicast group"))
	}
	cl.adapter.unplug(q)
	cl.adapter.quiesce(cl, "closing a queue pair", []*queuePair{q}, func() {
		q.returnShared()
		q.forget()
		cl.arena.give(q.room)
		_ = c.reply()
	})
	return nil
}

// unplug takes a queue pair off the fabric.
func (a *adapter) unplug(q *queuePair) {
	if !q.unplugged {
		q.unplugged = true
		delete(a.qps, q.num)
		a.setKnown(q.num, false)
		q.stopTalking()
		a.retries.set(&q.timer, 0)
		for len(q.groups) > 0 {
			q.leave(q.groups[0].Group)
		}
		a.epitaphs = keepLatest(a.epitaphs, epitaph{q.num, q.client.user, q.client.pid, q.client.dead}, rememberedQPs)
	}
}

// forget removes an unplugged queue pair, which has no lanes, from its client.
func (q *queuePair) forget() {
	if q.gone {
		return
	}
	cl := q.client
	if q.gone = true; q.strict != nil {
		q.strict.clear()
	}
	cl.user.retire(q)
	q.home.counts.add(q, 1)
	delete(cl.adapter.counted, q)
	delete(cl.qps, q.num)
	cl.withdrawEvents(fromQP, uint32(q.num))
	delete(q.sendCQ.users, q)
	delete(q.recvCQ.users, q)
	q.pd.qps--
	if q.srq != nil {
		q.srq.qps--
	}
	cl.slots[q.slot], cl.freeSlots = nil, append(cl.freeSlots, q.slot)
}

// fail moves a queue pair to ERR for a reason that the transport knows nothing of.
func (q *queuePair) fail(why error) {
	if state := q.machine.State(); !q.unplugged && state != ib.StateReset && state != ib.StateErr {
		q.machine.Fail(why)
		q.Raise(ib.EventQPFatal)
		q.client.adapter.touch(q)
	}
}
