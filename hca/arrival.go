package hca

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

var errWrongSource = errors.New("the queue pair is connected to another address; " +
	"its address vector must hold the sender's GID, and RoCE does not pass through NAT")

// takeIn hands packets from the network to their queue pairs, and answers them.
func (a *adapter) takeIn(p *port, packets []udp.Packet) {
	a.lastPacket, a.arrived = a.now, true
	for len(packets) > 0 {
		packets = packets[a.arrive(p, packets):]
	}
	// One acknowledgement covers the whole batch. It cannot wait for a turn: whoever
	// polls the last receive may close the queue pair at once.
	for _, q := range a.answering {
		if q.answering = false; q.unplugged {
			continue // the reply to a ping has found its client dead
		}
		if !a.holdAck(q) {
			a.answer(q)
		}
		if sends, _ := q.machine.InHand(); sends > 0 || q.Send.Has(q.nextSend) {
			a.schedule(q)
		}
	}
	a.answering = emptied(a.answering)
	a.settle()
}

// answer sends the responses that q owes, or as many as cannot hold the loop up.
func (a *adapter) answer(q *queuePair) {
	if q.usesSubnet() {
		q.wake()
		return
	}
	p := &a.packet
	for spent := uint64(0); spent < bytesPerTurn/4 && (!q.machine.OwesData() || !q.waitsForRoom()) && q.machine.NextResponse(p); {
		spent += packetCost + p.Length
		a.transmit(q, q.far, p)
	}
	if q.machine.OwesData() {
		a.schedule(q)
	}
}

// arrive takes in the first of packets, and any that join it. It returns how many.
func (a *adapter) arrive(p *port, packets []udp.Packet) int {
	first := &packets[0]
	q, shape := a.qps[first.DestQPN], first.Opcode.Shape()
	switch {
	case !p.up:
		p.counts.drops[udp.PortDown]++
	case a.isCutOff(p):
		p.counts.drops[udp.InjectedLoss]++
	case first.Destination.IsMulticast():
		a.arriveAtGroup(p, first)
	case first.Opcode >= wire.OpcodeWhyDropped:
		a.capture(nil, packets[:1])
		a.hearDaemon(p, first)
	case first.Opcode == wire.OpcodeCongestion:
		a.capture(nil, packets[:1])
		p.counts.drops[udp.Congestion]++
	case first.DestQPN == wire.ManagementQPN:
		a.arriveAtManager(p, first)
	case q == nil || q.port != nil && q.port != p:
		a.capture(nil, packets[:1])
		p.counts.drops[udp.UnknownQP]++
		if a.mayExplain() {
			a.tellSender(p, first, nil, fmt.Errorf("the port with %s has no qp %v: it was closed, its process died, or the QPN is wrong",
				p.name(), first.DestQPN))
		}
	case q.connected() && q.far.Peer != first.Source:
		// It gets no answer of any kind.
		p.counts.drops[udp.WrongSource]++
		if a.capture(q.client.user, packets[:1]); a.mayExplain() {
			q.refusedArrival(first, errWrongSource)
		}
	default:
		count := a.join(q, packets)
		a.capture(q.client.user, packets[:count])
		if a.execute(p, q, first); q.isFar() && rules.Fetches(shape.Kind) {
			a.answer(q) // before a later request changes what it reads
		}
		return count
	}
	return 1
}

// join makes a.arrival the longest run that packets begin with, which then takes one
// check and one copy. It returns that run's length.
func (a *adapter) join(q *queuePair, packets []udp.Packet) int {
	first, run := &packets[0], &a.arrival
	run.Header, run.Count, run.Length, run.Why, run.GRH = first.Header, 1, uint64(len(first.Payload)), nil, nil
	run.Payload = append(run.Payload[:0], memreg.Bytes(first.Payload))
	size := q.machine.JoinSize(&run.Header)
	for i := 1; i < len(packets) && size > 0 && len(packets[i-1].Payload) == size; i++ {
		next := &packets[i]
		if n := len(next.Payload); n == 0 || n > size || next.Source != first.Source || !run.Join(run.Count, &next.Header) {
			break
		}
		run.Count, run.Length = run.Count+1, run.Length+uint64(len(next.Payload))
		run.Payload = append(run.Payload, memreg.Bytes(next.Payload))
	}
	return int(run.Count)
}

// execute gives a.arrival, which begins with packet first, to q.
func (a *adapter) execute(p *port, q *queuePair, first *udp.Packet) {
	run := &a.arrival
	if q.port != nil && !first.PKey.Admits(q.pkey) {
		if p.counts.drops[udp.BadPKey]++; a.mayExplain() {
			const format = "it carries P_Key %v, and the peer, qp %v, has %v; they must be in one partition, and one a full member"
			q.refusedArrival(first, fmt.Errorf(format, first.PKey, q.num, q.pkey))
			a.tellSender(p, first, q, fmt.Errorf(format, first.PKey, q.num, "another"))
		}
		return
	}
	if q.kind == ib.UD {
		run.GRH = &a.grh
		first.PutGRH(run.GRH, len(first.Bytes))
	}
	if q.refusal != nil && first.Syndrome == wire.NAKInvalidRequest && first.PSN == q.refusedPSN {
		run.Why = q.refusal
	}
	a.touch(q)
	q.peerIsDaemon = udp.IsDaemon(first.SourcePort)
	if verdict := q.machine.HandlePacket(a.clock, run); verdict != qp.Accepted {
		if verdict == qp.BadQKey {
			p.counts.qkeyViolations++
		}
		if own, public := q.machine.ExplainArrival(verdict, run); own != nil && a.mayExplain() {
			q.refusedArrival(first, own)
			a.tellSender(p, first, q, public)
		}
	}
	if q.kind == ib.RC && q.isFar() && !q.answering {
		q.answering, a.answering = true, append(a.answering, q)
	}
}

// refusedArrival explains to q's user why a packet from the network was dropped.
func (q *queuePair) refusedArrival(packet *udp.Packet, why error) {
	q.lastDrop = fmt.Errorf("%s from %v to qp %v was dropped: %w", aPacketOf(packet.Opcode), packet.Source, q.num, why)
	q.explain(ctl.Dropped, q.lastDrop)
}

func (a *adapter) arriveAtGroup(p *port, packet *udp.Packet) {
	switch {
	case a.portAt(packet.Source) != nil: // the host's own members have had it
		return
	case packet.DestQPN != ib.MulticastQPN || packet.Opcode.Shape().Transport != wire.UD:
		p.counts.drops[udp.UnknownQP]++
		return
	}
	one, members := []udp.Packet{*packet}, a.groups[ctl.Group{GID: packet.Destination.As16()}]
	a.captureAtGroup(p, members, packet)
	for _, q := range members {
		if q.port != p {
			continue
		}
		a.join(q, one)
		a.execute(p, q, packet)
	}
}
