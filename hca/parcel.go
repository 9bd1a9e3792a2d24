package hca

import (
	"cmp"
	"fmt"
	"math/bits"

	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/subnet"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// Parcels come in each size of MTU, so that they take at most twice the memory that the subnet counts.
	shortParcel = 256
	parcelSizes = 5
	// maxSpare is how many parcels of each size are kept for reuse.
	maxSpare = 8192
)

// parcel is a packet on its way through the subnet. It has a copy of its payload, as a wire has.
type parcel struct {
	subnet.Packet
	flow   *flow   // nil for a letter
	letter *letter // nil for a queue pair's packet
	packet qp.Packet
	data   []byte
	span   [1]memreg.Span
	began  moment // when its message did
	fate
}

// sizeClass returns how often shortParcel must double to hold a payload.
func sizeClass(size int) int { return bits.Len(uint(max(size-1, 0) / shortParcel)) }

func (a *adapter) newParcel(size int) (p *parcel) {
	if spare := &a.spare[sizeClass(size)]; len(*spare) > 0 {
		p, *spare = (*spare)[len(*spare)-1], (*spare)[:len(*spare)-1]
	} else {
		p = &parcel{data: make([]byte, shortParcel<<sizeClass(size))}
	}
	p.Size, p.Cargo = size, p
	return p
}

func (a *adapter) recycle(p *parcel) {
	if p.delayed {
		a.delayed--
	}
	if spare := &a.spare[sizeClass(p.Size)]; len(*spare) < maxSpare {
		*p = parcel{data: p.data}
		*spare = append(*spare, p)
	}
}

// Crosses, Arrived and Lost make the adapter the subnet.Owner of its subnet.

func (a *adapter) Crosses(packet *subnet.Packet, link int) bool {
	p := packet.Cargo.(*parcel)
	a.judge(p, link)
	return p.dropped == nil
}

func (a *adapter) Arrived(packet *subnet.Packet) {
	p := packet.Cargo.(*parcel)
	a.clock, a.arrived = a.subnet.Now(), true
	if shape := p.packet.Opcode.Shape(); a.config.timed && p.letter == nil && shape.Last && shape.Kind != wire.Ack {
		a.notePace(p.began)
	}
	if p.isStruck() || len(a.faults.partitions) > 0 {
		a.meetFate(p)
	} else {
		a.handOver(p, &p.packet)
	}
	a.recycle(p)
}

func (a *adapter) Lost(packet *subnet.Packet, why subnet.Loss, link int) {
	p, to := packet.Cargo.(*parcel), a.ports[packet.To]
	from, _ := a.ends(p)
	switch culprit := cmp.Or(p.dropped, a.portHolder(from), a.holder(link), a.portHolder(to)); {
	case culprit != nil:
		a.loseTo(culprit, p)
	case p.letter != nil:
		from.counts.drops[udp.Unreachable]++
	case !from.up || !to.up: // which stops it there, and says so
		a.carry(p.flow.sender, &p.packet)
	case why == subnet.LinkDown:
		p.flow.sender.lost(udp.Unreachable, &p.packet, fmt.Errorf("link %s went down while it waited there", a.config.fabric.LinkName(link)))
	default:
		a.loseForNoPath(p.flow.sender, to, &p.packet)
	}
	a.recycle(p)
}

// handOver gives a parcel's letter, or else packet, to its receiver or to the network.
func (a *adapter) handOver(p *parcel, packet *qp.Packet) {
	switch l := p.letter; {
	case l == nil:
		a.carry(p.flow.sender, packet)
	case l.to == nil:
		a.sendOwn(l.from, udp.Route{Peer: l.far}, managementHeader(), l.mad, l.by)
	default:
		a.mail = append(a.mail, *l)
	}
}
