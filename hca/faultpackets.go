package hca

import (
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/fault"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// atSender stands for the link of a rule that names none, which sees each packet once.
const atSender = -1

// luck is what faults keep for a queue pair.
type luck struct {
	// name does not depend on what other hosts do, nor on the QPN, which is random on RoCE.
	name                fault.Occasion
	requests, responses fault.Sequence
	told                *toldLosses // nil until there is one
}

func (a *adapter) newLuck(h *host) luck {
	a.faults.created[h]++
	return luck{name: fault.Occasion(0).And(uint64(h.index)).And(a.faults.created[h])}
}

// modified notes the PSNs from which packets are numbered.
func (l *luck) modified(attr *ib.QPAttr, mask ib.AttrMask) {
	if mask&ib.AttrSQPSN != 0 {
		l.requests = fault.Sequence{First: attr.SQPSN}
	}
	if mask&ib.AttrRQPSN != 0 {
		l.responses = fault.Sequence{First: attr.RQPSN}
	}
}

func (l *luck) occasion(p *qp.Packet) fault.Occasion {
	if p.Opcode.Shape().Kind.IsResponse() {
		return l.name.And(1).And(uint64(l.responses.Next(p.PSN)))
	}
	return l.name.And(0).And(uint64(l.requests.Next(p.PSN)))
}

// fate is what faults have decided for a parcel.
type fate struct {
	occasion            fault.Occasion
	dropped, damaged    *rule
	duplicated, delayed bool
}

func (f *fate) isStruck() bool { return f.dropped != nil || f.damaged != nil || f.duplicated }

// ends returns a parcel's ports. to is nil if it is for a group, another machine or nobody.
func (a *adapter) ends(p *parcel) (from, to *port) {
	if p.letter != nil {
		return p.letter.from, p.letter.to
	}
	q := p.flow.sender
	switch {
	case q.kind != ib.UD:
		return q.port, q.remote
	case p.isForGroup():
		return q.port, nil
	}
	return q.port, a.locate(q.port, p.packet.Address).remote
}

func (p *parcel) isForGroup() bool {
	return p.letter == nil && p.flow.sender.kind == ib.UD && p.flow.sender.port.isGroup(p.packet.Address)
}

// depart shows the rules a parcel that is about to enter the subnet.
func (a *adapter) depart(p *parcel) {
	if len(a.faults.onPackets) == 0 {
		return
	}
	if l := p.letter; l != nil {
		l.from.letters++
		p.occasion = fault.Occasion(1).And(uint64(l.from.node)).And(l.from.letters)
	} else {
		p.occasion = p.flow.sender.luck.occasion(&p.packet)
	}
	a.judge(p, atSender)
}

// judge applies the rules for a link, oldest first, until one drops the parcel.
func (a *adapter) judge(p *parcel, link int) {
	occasion := p.occasion.And(uint64(link))
	for _, r := range a.faults.onPackets {
		if p.dropped != nil {
			return
		}
		if !a.selects(r, p, link) || !a.strikes(r, occasion) {
			continue
		}
		switch r.Kind {
		case fault.Drop:
			p.dropped = r
		case fault.Corrupt:
			p.damaged = r
		case fault.Duplicate:
			p.duplicated = true
		default:
			if !p.delayed {
				p.delayed = true
				a.delayed++
			}
			p.Delay, p.Unordered = p.Delay+r.Hold(occasion), p.Unordered || r.Kind == fault.Reorder
		}
	}
}

func (a *adapter) selects(r *rule, p *parcel, link int) bool {
	opcode, sender := fault.CM, ib.QPN(0)
	if p.letter == nil {
		opcode, sender = fault.OpcodesOf(p.packet.Opcode.Shape().Kind), p.flow.sender.num
	}
	switch {
	case (link != atSender || r.links != nil) && !r.hasLink(link),
		r.Opcodes != 0 && r.Opcodes&opcode == 0,
		r.QPs != nil && !slices.Contains(r.QPs, sender):
		return false
	case r.ports == nil && r.to == nil:
		return true
	}
	from, to := a.ends(p)
	return r.ports.has(from) && r.to.has(to)
}

// meetFate hands over a parcel that has crossed the subnet, as often and in such a state as the faults say.
func (a *adapter) meetFate(p *parcel) {
	from, to := a.ends(p)
	if p.dropped == nil && !p.isForGroup() {
		p.dropped = a.partitionBetween(from, to)
	}
	switch f := &a.faults; {
	case p.dropped != nil:
		a.loseTo(p.dropped, p)
	case p.damaged != nil:
		if p.letter == nil {
			p.flow.sender.explainLoss(p.damaged, &p.packet, to)
		}
		if to != nil {
			to.counts.drops[udp.BadICRC]++
			return
		}
		f.damage = p.damaged
		a.handOver(p, &p.packet)
		f.damage = nil
	case p.duplicated:
		f.again = p.packet // which its receiver may change
		a.handOver(p, &p.packet)
		a.handOver(p, &f.again)
	default:
		a.handOver(p, &p.packet)
	}
}

// keptFrom reports whether a fault keeps a datagram for a group from one member's port, or if that is nil from the network.
func (a *adapter) keptFrom(to *port, from *queuePair, p *qp.Packet) bool {
	if r := a.partitionBetween(from.port, to); r != nil {
		from.port.counts.drops[udp.InjectedLoss]++
		from.explainLoss(r, p, nil)
		return true
	}
	if a.faults.damage != nil && to != nil {
		to.counts.drops[udp.BadICRC]++
		return true
	}
	return false
}

// wireTap is tap for what goes on the network. It also spoils a sealed packet that a fault has corrupted.
func (a *adapter) wireTap(u *user) udp.Tap {
	tap := a.tap(u, nil)
	if a.faults.damage == nil {
		return tap
	}
	return func(e *wire.Envelope, packet []byte) {
		// A receiver that has to guess the IPv4 identification misses one error in 65,536. Here that cannot be in the data.
		if packet[len(packet)-1] ^= 0xff; tap != nil {
			tap(e, packet)
		}
	}
}

// isCutOff reports whether a partition drops a packet that arrives at a port from the network.
func (a *adapter) isCutOff(p *port) bool {
	return len(a.faults.partitions) > 0 && a.partitionBetween(p, nil) != nil
}
