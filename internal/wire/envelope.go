package wire

import (
	"net/netip"

	"github.com/softhca/softhca/ib"
)

// UDPPort is where RoCEv2 packets go, in both directions.
const UDPPort = 4791

const (
	ipv4Size     = 20
	ipv6Size     = 40
	udpSize      = 8
	protocolUDP  = 17
	dontFragment = 0x4000
)

// Envelope is the IP and UDP headers around a RoCEv2 packet.
type Envelope struct {
	Source, Destination netip.Addr
	SourcePort          uint16
	ID                  uint16 // of IPv4
	TOS, TTL            uint8
}

// Append adds the headers and the packet to b, as they would be on a link.
func (e *Envelope) Append(b, packet []byte) []byte {
	return append(e.appendUDP(e.appendSummedIP(b, len(packet)), len(packet)), packet...)
}

// PutGRH writes what the receiver of a datagram of size bytes finds in place of a GRH.
// An IPv4 header takes the second half.
func (e *Envelope) PutGRH(b *[ib.GRHSize]byte, size int) {
	start := 0
	if e.Source.Is4() {
		start = ib.GRHSize - ipv4Size
	}
	clear(b[:start])
	e.appendSummedIP(b[:start], size)
}

func (e *Envelope) appendSummedIP(b []byte, size int) []byte {
	b = e.appendIP(b, size)
	if e.Source.Is4() {
		header := b[len(b)-ipv4Size:]
		be.PutUint16(header[10:], ipChecksum(header))
	}
	return b
}

// ipChecksum is 0 for a header that holds its own.
func ipChecksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(be.Uint16(header[i:]))
	}
	sum = sum&0xffff + sum>>16
	return ^uint16(sum + sum>>16)
}

func (e *Envelope) appendIP(b []byte, size int) []byte {
	if e.Source.Is4() {
		source, destination := e.Source.As4(), e.Destination.As4()
		b = be.AppendUint16(append(b, 4<<4|ipv4Size/4, e.TOS), uint16(ipv4Size+udpSize+size))
		b = be.AppendUint16(be.AppendUint16(b, e.ID), dontFragment)
		return append(append(append(b, e.TTL, protocolUDP, 0, 0), source[:]...), destination[:]...)
	}
	source, destination := e.Source.As16(), e.Destination.As16()
	b = be.AppendUint16(be.AppendUint32(b, 6<<28|uint32(e.TOS)<<20), uint16(udpSize+size))
	return append(append(append(b, protocolUDP, e.TTL), source[:]...), destination[:]...)
}

// appendUDP leaves the checksum 0, as adapters do.
func (e *Envelope) appendUDP(b []byte, size int) []byte {
	b = be.AppendUint16(be.AppendUint16(b, e.SourcePort), UDPPort)
	return be.AppendUint16(be.AppendUint16(b, uint16(udpSize+size)), 0)
}

// Address returns the IP address that a GID stands for. An IPv4 group has two forms:
// ::ffff:224.1.2.3 and ff0e::ffff:224.1.2.3.
func Address(gid ib.GID) netip.Addr {
	if mapped := netip.AddrFrom4([4]byte(gid[12:])); gid.IsMulticast() && be.Uint16(gid[10:]) == 0xffff && mapped.IsMulticast() {
		return mapped
	}
	return netip.AddrFrom16(gid).Unmap()
}
