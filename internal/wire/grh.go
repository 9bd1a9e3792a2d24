package wire

import "github.com/softhca/softhca/ib"

// GRH is the global route header, which has the form of an IPv6 header.
type GRH struct {
	Source, Destination    ib.GID
	FlowLabel              uint32
	PayloadLength          uint16
	TrafficClass, HopLimit uint8
}

const (
	grhVersion    = 6
	grhNextHeader = 0x1b // a base transport header
	flowLabelMask = 1<<20 - 1
	icrcSize      = 4
)

// Put writes the header.
func (g *GRH) Put(b *[ib.GRHSize]byte) {
	be.PutUint32(b[:], grhVersion<<28|uint32(g.TrafficClass)<<20|g.FlowLabel&flowLabelMask)
	be.PutUint16(b[4:], g.PayloadLength)
	b[6], b[7] = grhNextHeader, g.HopLimit
	copy(b[8:], g.Source[:])
	copy(b[24:], g.Destination[:])
}

// Parse reads the header at the start of b, and reports whether there is one.
func (g *GRH) Parse(b []byte) bool {
	if len(b) < ib.GRHSize || b[0]>>4 != grhVersion {
		return false
	}
	word := be.Uint32(b)
	*g = GRH{
		Source: ib.GID(b[8:]), Destination: ib.GID(b[24:]), FlowLabel: word & flowLabelMask,
		PayloadLength: be.Uint16(b[4:]), TrafficClass: uint8(word >> 20), HopLimit: b[7],
	}
	return true
}

// Size returns the length of a packet from its base transport header through its ICRC.
func (o Opcode) Size(payload int) int { return o.Shape().headerSize() + (payload+3)&^3 + icrcSize }
