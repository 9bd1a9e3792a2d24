package hca

import (
	"errors"
	"fmt"
	"strings"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// rememberedQPs is how many closed queue pairs the daemon can still speak of.
const rememberedQPs = 256

// epitaph says what became of a queue pair.
type epitaph struct {
	num  ib.QPN
	user *user
	pid  int
	died bool
}

// carry delivers a packet over the link between local ports, and returns how many copies that took.
func (a *adapter) carry(from *queuePair, p *qp.Packet) (copies int) {
	a.touch(from)
	if from.kind == ib.UD {
		return a.carryDatagram(from, p)
	}
	a.carryTo(from, &from.destination, p)
	return 1
}

// carryTo takes a packet to where its address leads.
func (a *adapter) carryTo(from *queuePair, d *destination, p *qp.Packet) {
	if len(a.captures) > 0 && d.remote != nil {
		a.captureCarried(from, d.remote, p)
	}
	switch to := a.qps[p.DestQPN]; {
	case d.unreachable != nil:
		from.lost(udp.Unreachable, p, d.unreachable)
	case d.isFar():
		a.transmit(from, d.far, p)
	case to == nil || to.port != nil && to.port != d.remote:
		d.remote.counts.drops[udp.UnknownQP]++
		from.dropped(nil, p, a.whyAbsent(from, d.remote, p.DestQPN))
	default:
		a.deliver(from, to, p)
	}
}

func (a *adapter) whyAbsent(from *queuePair, remote *port, num ib.QPN) error {
	fate := "it was closed, its process died, or the QPN is wrong"
	for _, e := range a.epitaphs {
		switch {
		case e.num != num || e.user != from.client.user:
		case e.died:
			fate = fmt.Sprintf("its process, pid %d, died or left without closing it", e.pid)
		default:
			fate = fmt.Sprintf("it was closed by pid %d", e.pid)
		}
	}
	return fmt.Errorf("the port with %s has no qp %v: %s", remote.name(), num, fate)
}

func (a *adapter) deliver(from, to *queuePair, p *qp.Packet) qp.Verdict {
	strangers := from.client.user != to.client.user
	if why := barred(from, to); why != nil {
		switch {
		case !from.port.up:
			from.port.counts.drops[udp.PortDown]++
		case !to.port.up:
			to.port.counts.drops[udp.PortDown]++
		case !from.pkey.Admits(to.pkey):
			to.port.counts.drops[udp.BadPKey]++
		default:
			to.port.counts.drops[udp.WrongSource]++
		}
		from.dropped(to, p, why)
		return qp.Refused
	}
	if !p.Opcode.Shape().Kind.IsResponse() && !a.revoke(to.in) {
		return qp.Refused // a stray packet, while the true peer's poster is at work
	}
	if strangers {
		p.Why = nil
	}
	a.touch(to)
	verdict := to.machine.HandlePacket(a.clock, p)
	switch {
	case verdict == qp.Unreadable:
		from.machine.SourceFailed(p)
	case to.connected() && verdict != qp.WrongState && verdict != qp.WrongTransport && to.dest != from.num && from.kind == ib.RC:
		from.dropped(to, p, connectedElsewhere(from, to))
	case verdict != qp.Accepted:
		if verdict == qp.BadQKey {
			to.port.counts.qkeyViolations++
		}
		if why := a.explainVerdict(to, verdict, p); why != nil {
			from.dropped(to, p, why)
		}
	}
	if to.kind == ib.RC && to.usesSubnet() {
		to.wake()
	}
	return verdict
}

func (a *adapter) explainVerdict(to *queuePair, verdict qp.Verdict, p *qp.Packet) error {
	if !a.modelled {
		return to.machine.ExplainVerdict(verdict, p)
	}
	own, _ := to.machine.ExplainArrival(verdict, p) // losses and repeats are routine
	return own
}

// barred returns why no packet can pass from one queue pair to the other, or nil.
func barred(from, to *queuePair) error {
	switch {
	case !from.port.up:
		return fmt.Errorf("its own port, %v, is down", from.port)
	case to.port == nil:
		return nil // it is in RESET, and drops the packet itself
	case !to.port.up:
		return fmt.Errorf("the peer's port, %v, is down", to.port)
	case !from.pkey.Admits(to.pkey):
		return fmt.Errorf("it carries P_Key %v, and the peer, qp %v, has %v; they must be in one partition, and one a full member",
			from.pkey, to.num, to.pkey)
	case !to.connected() || to.kind != from.kind:
		return nil
	case to.unreachable != nil:
		return fmt.Errorf("the peer, qp %v, cannot answer: %w", to.num, to.unreachable)
	case to.remote != from.port:
		return fmt.Errorf("the peer, qp %v, is connected to %s, and this end is at %s", to.num, to.name(), from.port.name())
	case to.dest != from.num && from.client.user != to.client.user:
		// Hardware would take the packet. Here one user cannot break into another's connection.
		return connectedElsewhere(from, to)
	}
	return nil
}

func connectedElsewhere(from, to *queuePair) error {
	return fmt.Errorf("the peer, qp %v, is connected to qp %v, and answers there; its DestQPN must be %v", to.num, to.dest, from.num)
}

var (
	errWithheld   = errors.New("the peer belongs to another user, who can see why with \"hcactl errors\"")
	errNotItsPeer = errors.New("the peer belongs to another user, and is not connected to this queue pair")
)

// lost counts and explains a packet that did not leave q's port.
func (q *queuePair) lost(cause udp.Cause, p *qp.Packet, why error) {
	q.port.counts.drops[cause]++
	q.dropped(nil, p, why)
}

func aPacketOf(opcode wire.Opcode) string {
	kind := fmt.Sprint(opcode.Shape().Kind)
	if strings.IndexAny(kind, "aeiou") == 0 {
		return "an " + kind + " packet"
	}
	return "a " + kind + " packet"
}

// dropped explains a silent drop to its sender q, and to its receiver if there is one.
func (q *queuePair) dropped(to *queuePair, p *qp.Packet, why error) {
	describe := func(why error) error {
		return fmt.Errorf("%s from qp %v to qp %v was dropped: %w", aPacketOf(p.Opcode), q.num, p.DestQPN, why)
	}
	switch {
	case to == nil:
	case to.client.user == q.client.user:
		to.lastDrop = describe(why)
	case to.connected() && to.dest != q.num:
		why = errNotItsPeer // and it leaves no trace there, or it could bury that user's own explanations
	case q.port.up:
		// The reason may hold the receiver's keys and addresses. Of the sender it has only what the packet carries.
		to.lastDrop = describe(why)
		to.explain(ctl.Dropped, to.lastDrop)
		why = errWithheld
	}
	q.drops++
	q.lastDrop = describe(why)
	q.machine.Note(why)
	q.explain(ctl.Dropped, q.lastDrop)
}
