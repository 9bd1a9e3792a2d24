package hca

import (
	"errors"
	"fmt"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// A flood from the network must not cost an explanation, or an answer, for each packet.
const (
	explanationsPerSecond = 1000
	explanationBurst      = 1000
)

func (a *adapter) mayExplain() bool { return a.explanations.AllowN(time.Now(), 1) }

// tellSender says why a packet was dropped, if it came from a daemon. Adapters get the
// silence that the standard asks for. q is the queue pair that it was for, or nil.
func (a *adapter) tellSender(p *port, packet *udp.Packet, q *queuePair, why error) {
	if !udp.IsDaemon(packet.SourcePort) || packet.Destination.IsMulticast() {
		return
	}
	var u *user
	if q != nil {
		u = q.client.user
	}
	sender := wire.ManagementQPN // only a datagram names its sender
	if packet.SrcQPN != 0 {
		sender = packet.SrcQPN
	}
	a.notify(p, udp.Route{Peer: packet.Source}, wire.OpcodeWhyDropped, sender, &packet.Header, why, u)
}

func (a *adapter) notify(p *port, to udp.Route, opcode wire.Opcode, sender ib.QPN, about *wire.Header, why error, u *user) {
	notice := wire.Notice{Opcode: about.Opcode, DestQPN: about.DestQPN, Why: why.Error()}
	a.sendOwn(p, to, &wire.Header{Opcode: opcode, DestQPN: sender, PSN: about.PSN}, notice.Append(nil), u)
}

// hearDaemon takes in a packet that only daemons send. It can change words, and nothing else.
func (a *adapter) hearDaemon(p *port, packet *udp.Packet) {
	var notice wire.Notice
	switch q := a.qps[packet.DestQPN]; {
	case packet.Opcode == wire.OpcodeProbe, packet.Opcode == wire.OpcodeEcho, packet.Opcode == wire.OpcodeReturn:
		a.hearPing(p, packet)
	case packet.Opcode > wire.OpcodeWhyRefused || !udp.IsDaemon(packet.SourcePort) || !notice.Parse(packet.Payload):
		p.counts.drops[udp.Malformed]++
	case packet.Opcode == wire.OpcodeWhyRefused && packet.DestQPN == wire.ManagementQPN:
		if q := p.talkers[farEnd{packet.Source, notice.DestQPN}]; q != nil && q.machine.Waiting() != "" && a.mayExplain() {
			q.machine.Note(fmt.Errorf("%s; its DestQPN must be %v", notice.Why, q.num))
		}
	case packet.Opcode == wire.OpcodeWhyRefused:
		if q != nil && q.port == p && q.far.Peer == packet.Source {
			q.refusal, q.refusedPSN = qp.Hearsay(notice.Why), packet.PSN
		}
	default:
		about := wire.Header{Opcode: notice.Opcode, DestQPN: notice.DestQPN, SrcQPN: packet.DestQPN}
		a.explainFarDrop(p, farEnd{packet.Source, notice.DestQPN}, &about, errors.New(notice.Why))
		if q := p.talkers[farEnd{packet.Source, notice.DestQPN}]; q != nil && notice.Opcode.Shape().Kind.IsResponse() && a.mayExplain() {
			a.tellRequester(q)
		}
	}
}

// tellRequester says where q's answers go, since those are dropped. No request names its
// sender, so only the peer's daemon can find the queue pair that waits for them.
func (a *adapter) tellRequester(q *queuePair) {
	why := fmt.Errorf("the peer, qp %v, is connected to qp %v, and answers there", q.num, q.dest)
	a.notify(q.port, q.far, wire.OpcodeWhyRefused, wire.ManagementQPN, &wire.Header{DestQPN: q.num}, why, q.client.user)
}

// turnedBack acts on a packet that could not be sent, or that an ICMP error has returned.
func (a *adapter) turnedBack(p *port, t *udp.Trouble) {
	switch {
	case t.Header.Opcode == wire.OpcodeProbe:
		a.pingTurnedBack(t)
	case t.Header.Opcode >= wire.OpcodeWhyDropped:
	case t.Header.DestQPN == wire.ManagementQPN:
		a.managerTurnedBack(p, t)
	default:
		why := fmt.Errorf("GID %v cannot be reached from %s: %w", ib.GID(t.Peer.As16()), p.name(), t.Why)
		a.explainFarDrop(p, farEnd{t.Peer, t.Header.DestQPN}, &t.Header, why)
	}
}

// explainFarDrop tells the sender of a packet why it was dropped beyond the port.
func (a *adapter) explainFarDrop(p *port, to farEnd, h *wire.Header, why error) {
	q := p.talkers[to]
	if h.Opcode.Shape().Transport == wire.UD {
		if q = a.qps[h.SrcQPN]; q != nil && (q.kind != ib.UD || q.port != p) {
			return
		}
	}
	if q != nil && a.mayExplain() {
		q.dropped(nil, &qp.Packet{Header: *h}, why)
	}
}
