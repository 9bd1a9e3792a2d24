package wire

import (
	"net/netip"

	"github.com/softhca/softhca/ib"
)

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
)

// Put writes the header.
func (g *GRH) Put(b *[ib.GRHSize]byte) {
	be.PutUint32(b[:], grhVersion<<28|uint32(g.TrafficClass)<<20|g.FlowLabel&flowLabelMask)
	be.PutUint16(b[4:], g.PayloadLength)
	b[6], b[7] = grhNextHeader, g.HopLimit
	copy(b[8:], g.Source[:])
	copy(b[24:], g.Destination[:])
}

// Parse reads the header at the start of b, and reports whether there is one. RoCEv2
// puts an IPv4 header in its second half, and leaves the first undefined.
func (g *GRH) Parse(b []byte) bool {
	if len(b) < ib.GRHSize {
		return false
	}
	if ip := b[ib.GRHSize-ipv4Size : ib.GRHSize]; ip[0] == 4<<4|ipv4Size/4 && ipChecksum(ip) == 0 {
		*g = GRH{
			Source: netip.AddrFrom4([4]byte(ip[12:])).As16(), Destination: netip.AddrFrom4([4]byte(ip[16:])).As16(),
			PayloadLength: be.Uint16(ip[2:]) - ipv4Size, TrafficClass: ip[1], HopLimit: ip[8],
		}
		return true
	}
	if b[0]>>4 != grhVersion {
		return false
	}
	word := be.Uint32(b)
	*g = GRH{
		Source: ib.GID(b[8:]), Destination: ib.GID(b[24:]), FlowLabel: word & flowLabelMask,
		PayloadLength: be.Uint16(b[4:]), TrafficClass: uint8(word >> 20), HopLimit: b[7],
	}
	return true
}
