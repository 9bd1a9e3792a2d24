package hca

import (
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/subnet"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/memreg"
	"github.com/softhca/softhca/qp"
)

const (
	shortParcel = 256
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
}

func (a *adapter) sparesFor(size int) *[]*parcel {
	if size <= shortParcel {
		return &a.spare[0]
	}
	return &a.spare[1]
}

func (a *adapter) newParcel(size int) (p *parcel) {
	if spare := a.sparesFor(size); len(*spare) > 0 {
		p, *spare = (*spare)[len(*spare)-1], (*spare)[:len(*spare)-1]
	} else if p = new(parcel); size <= shortParcel {
		p.data = make([]byte, shortParcel)
	} else {
		p.data = make([]byte, ib.MTU4096.Bytes())
	}
	p.Size, p.Cargo = size, p
	return p
}

func (a *adapter) recycle(p *parcel) {
	if spare := a.sparesFor(p.Size); len(*spare) < maxSpare {
		*p = parcel{data: p.data}
		*spare = append(*spare, p)
	}
}

// The three methods below make the adapter the subnet.Owner of its subnet.

func (a *adapter) Crosses(*subnet.Packet, int) bool { return true }

func (a *adapter) Arrived(packet *subnet.Packet) {
	p := packet.Cargo.(*parcel)
	a.clock, a.arrived = a.subnet.Now(), true
	if p.letter != nil {
		a.mail = append(a.mail, *p.letter)
	} else {
		if a.config.timed && p.packet.Opcode.Shape().Last {
			a.notePace(p.began)
		}
		a.carry(p.flow.sender, &p.packet)
	}
	a.recycle(p)
}

func (a *adapter) Lost(packet *subnet.Packet, why subnet.Loss, link int) {
	p, to := packet.Cargo.(*parcel), a.ports[packet.To]
	switch {
	case p.letter != nil:
		p.letter.from.counts.drops[udp.Unreachable]++
	case !p.flow.sender.port.up || !to.up: // which stops it there, and says so
		a.carry(p.flow.sender, &p.packet)
	case why == subnet.LinkDown:
		p.flow.sender.lost(udp.Unreachable, &p.packet, fmt.Errorf("link %s went down while it waited there", a.config.fabric.LinkName(link)))
	default:
		p.flow.sender.lost(udp.Unreachable, &p.packet, noPath(p.flow.sender.port, to))
	}
	a.recycle(p)
}
