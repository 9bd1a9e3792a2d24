package hca

import (
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// laneOwner says who executes one direction of a connection.
//
//	daemon --lend--> lent --revoke--> revoked --the poster leaves--> daemon
//	                                 revoked --it is fenced--> abandoned --it leaves--> the lane ends
type laneOwner uint8

const (
	daemon laneOwner = iota
	lent
	revoked
	abandoned
)

// lane is the daemon's side of the direct lane from one queue pair to another.
// It lasts until either is modified or closed, or its poster is fenced.
type lane struct {
	from, to      *queuePair
	route         uint32
	owner         laneOwner
	start, folded ring.Progress
	lease         *lease       // nil once the lane is abandoned
	receives      ring.QueueID // what to's receive queue is called, until a reset

	// Of a poster that was fenced.
	recovered   uint64 // receives that it completed, if it had not counted the last
	abandonedAt uint64 // its mark
}

// withDaemon reports whether the daemon executes on l, which can be nil.
func (l *lane) withDaemon() bool { return l == nil || l.owner == daemon }

// lend opens q's lane, if nothing is outstanding on it.
func (a *adapter) lend(q *queuePair) {
	if !q.client.direct || a.modelled || !q.out.withDaemon() || q.machine.State() != ib.StateRTS {
		return
	}
	to := a.qps[q.dest]
	if to == nil || !to.client.direct || q.holds+to.holds > 0 || q.remote == nil || q.remote != to.port || to.inherited ||
		!qp.InStep(q.machine, to.machine) || barred(q, to) != nil || q.Send.Has(q.nextSend) || a.captured(q.client.user, nil) {
		return
	}
	ls := to.client.leaseFor(q.client.pid)
	if ls == nil {
		return
	}
	if q.out == nil {
		q.out = &lane{from: q, to: to, route: a.newHandle(), lease: ls, receives: to.ids.Recv}
		to.in, ls.lanes[q.out] = q.out, struct{}{}
	}
	l := q.out
	l.start = ring.Progress{Sent: q.nextSend, Completions: q.sendCompletions, Received: to.recvCompletions}
	l.owner, l.folded = lent, l.start
	q.OpenGate(l.route, l.start, to.client.canary)
}

// idle reports whether l, which can be nil, is lent and has left nothing to the daemon.
// Taking it back then would only send the poster's next request the slow way.
func (l *lane) idle() bool {
	return l != nil && l.owner == lent && !l.from.Send.Has(l.from.Progress.Load().Sent)
}

// revoke reports whether the daemon may execute on l, which can be nil. If a
// poster is still at work there, both ends get a turn once it has left.
func (a *adapter) revoke(l *lane) bool {
	if l == nil || l.owner != lent {
		return l.withDaemon()
	}
	l.owner = revoked
	l.from.CloseGate()
	posters := l.appendPoster(nil)
	if len(posters) == 0 {
		l.reclaim()
		return true
	}
	a.await(nil, "taking back a direct lane", posters, func() {
		l.reclaim()
		a.schedule(l.from)
		a.schedule(l.to)
	})
	return false
}

// reclaim takes over from a poster who has left a revoked lane.
func (l *lane) reclaim() {
	if l.owner != revoked {
		return
	}
	l.owner = daemon
	if l.lease != nil && l.lease.fence != nil {
		l.recoverRing()
	}
	p := l.from.Progress.Load()
	if l.to.in == l {
		l.reclaimReceiver(p)
	}
	if !l.plausible(p) {
		l.from.fail(l.overwritten())
		return
	}
	l.fold(p)
	l.from.nextSend, l.from.sendCompletions = p.Sent, p.Completions
}

func (l *lane) plausible(p ring.Progress) bool {
	requests := p.Sent - l.start.Sent
	// A request is counted after its receive has completed.
	return int64(requests) >= 0 && p.Completions-l.start.Completions <= requests && p.Received-l.start.Received <= requests+1
}

func (l *lane) overwritten() error {
	return errs.New(ib.StatusFatalErr, "pid %d overwrote the shared state of the connection", l.from.client.pid)
}

func (l *lane) reclaimReceiver(p ring.Progress) {
	if !l.plausible(p) {
		l.to.fail(l.overwritten())
		return
	}
	p.Received = max(p.Received, l.recovered)
	l.to.nextRecv, l.to.recvCompletions = p.Received, p.Received
	if l.to.srq != nil && p.ClaimFor == p.Received+1 {
		l.to.inherited, l.to.inheritedAt = l.to.srq.Claimed(p.Claim, l.to.ids.Recv, new(ring.Receive)), p.Claim
	}
}

// fold tells both machines what the poster has done since the last time.
func (l *lane) fold(p ring.Progress) {
	requests, responder := p.Sent-l.folded.Sent, l.to.machine
	if l.to.ids.Recv != l.receives {
		responder = new(qp.Machine) // it has been reset since the lane was abandoned
	}
	qp.Bypassed(l.from.machine, responder, qp.Traffic{
		Requests: requests, Packets: p.Packets - l.folded.Packets, Bytes: p.Bytes - l.folded.Bytes,
		FetchedPackets: p.FetchedPackets - l.folded.FetchedPackets, FetchedBytes: p.FetchedBytes - l.folded.FetchedBytes,
	})
	l.from.direct += requests
	l.folded = p
}

// catchUp brings q's PSNs and counters up to date, and leaves its lanes open.
func (q *queuePair) catchUp() {
	for _, l := range q.lanes() {
		if !l.withDaemon() {
			l.fold(l.from.Progress.Load())
		}
	}
}

func (q *queuePair) lanes() [2]*lane { return [2]*lane{q.out, q.in} }

// quiesce ends the lanes of qps, and calls then once no poster is at work on them.
func (a *adapter) quiesce(owner *client, purpose string, qps []*queuePair, then func()) {
	var posters []poster
	for _, q := range qps {
		q.holds++
		for _, l := range q.lanes() {
			// Each lane returns to the daemon by itself, so a stopped poster holds up no other.
			if !a.revoke(l) {
				posters = l.appendPoster(posters)
			}
		}
	}
	a.await(owner, purpose, posters, func() {
		for _, q := range qps {
			q.holds--
			for _, l := range q.lanes() {
				if l != nil {
					a.discard(l)
				}
			}
		}
		then()
	})
}

// discard ends a lane, unless it has ended, or is abandoned and its poster is still there.
func (a *adapter) discard(l *lane) {
	if l.from.out != l || l.owner == abandoned && !(poster{l, l.abandonedAt}).left() {
		return
	}
	if l.owner == abandoned {
		l.owner = revoked
	}
	l.reclaim()
	if l.from.out = nil; l.to.in == l {
		l.to.in = nil
	}
	if l.lease != nil {
		l.lease.remove(l)
	}
	delete(l.from.pd.lanes, l)
	delete(l.to.pd.lanes, l)
	delete(l.to.recvPD().lanes, l)
	// Either may have asked for a turn while the lane was revoked.
	a.schedule(l.from)
	a.schedule(l.to)
}

// route hands a poster what it needs to use its lane.
func (cl *client) route(c *call, request ctl.Handle) error {
	q, err := cl.qp(ib.QPN(request.Handle))
	if err != nil {
		return err
	}
	l := q.out
	if l == nil || l.to.unplugged || l.owner == abandoned {
		return errs.New(syscall.ENOTCONN, "the queue pair has no direct lane")
	}
	to, peer := l.to, l.to.client
	recvCQ, err := to.recvCQ.ringFor(cl)
	if err != nil {
		return err
	}
	sendCQ, _ := q.sendCQ.ringFor(cl) // its own ring is always there
	q.pd.lanes[l], to.pd.lanes[l], to.recvPD().lanes[l] = struct{}{}, struct{}{}, struct{}{}
	var srq ring.SRQLayout
	if to.srq != nil {
		srq = to.srq.layout
	}
	fds := []sys.FD{peer.file, peer.waiters}
	if ch := to.recvCQ.channel; ch != nil {
		fds = append(fds, ch.pipe)
	}
	here, there := q.machine.Attr(), to.machine.Attr()
	return c.replyWith(fds, ctl.Route{
		Number: l.route, Client: peer.id, Canary: peer.canary, PID: uint32(peer.pid), Salt: peer.salt,
		Layout: to.layout, RecvCQ: recvCQ, RecvQueue: to.ids.Recv, HasChannel: to.recvCQ.channel != nil,
		SRQ: srq, PD: to.pd.handle, RecvPD: to.recvPD().handle, Access: there.AccessFlags, MaxDestRdAtomic: uint32(there.MaxDestRdAtomic),
		SendCQ: sendCQ, Type: q.kind, MaxRdAtomic: uint32(here.MaxRdAtomic), MTU: here.PathMTU,
	}, l.lease.Lease)
}
