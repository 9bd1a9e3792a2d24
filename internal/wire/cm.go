package wire

import (
	"errors"
	"net/netip"

	"github.com/softhca/softhca/ib"
)

// Management datagrams go from queue pair 1 to queue pair 1.
const (
	ManagementQPN  ib.QPN  = 1
	ManagementQKey ib.QKey = 0x80010000

	madSize       = 256
	madHeaderSize = 24
	// cmPreamble is the base version, the class, the class's version and the method, Send.
	cmPreamble = 0x01070203
)

// CMKind is the attribute of a connection manager's message.
type CMKind uint16

// The messages.
const (
	REQ     CMKind = 0x10 + iota // connect
	MRA                          // the answer will take longer
	REJ                          // reject
	REP                          // accept
	RTU                          // ready to use
	DREQ                         // disconnect
	DREP                         // disconnected
	SIDRReq                      // look up a datagram service
	SIDRRep
)

// privateAt gives where each message's private data begins. It runs to the end.
var privateAt = map[CMKind]int{REQ: 140, MRA: 10, REJ: 84, REP: 36, RTU: 8, DREQ: 12, DREP: 8, SIDRReq: 16, SIDRRep: 96}

// PrivateSize returns how much private data a message of this kind holds.
func (k CMKind) PrivateSize() int { return madSize - madHeaderSize - privateAt[k] }

// What a REJ or an MRA is about.
const (
	AboutREQ = iota
	AboutREP
	AboutOther
)

// CM is a connection manager's message. "Local" means its sender. Times are codes for 4.096 µs × 2^t.
type CM struct {
	Kind              CMKind
	Transaction       uint64
	Modifier          uint32 // of a REQ or REP, the options of enhanced connection establishment (ECE)
	Vendor            uint32 // whose those options are
	LocalID, RemoteID uint32 // a lookup has only the first, in both directions
	Service           uint64
	GUID              ib.GUID
	QKey              ib.QKey
	QPN               ib.QPN // in a DREQ, the recipient's
	PSN               ib.PSN // the first that the sender expects
	PKey              ib.PKey

	ResponderResources, InitiatorDepth uint8
	RetryCount, RNRRetryCount          uint8
	FlowControl, SRQ                   uint8

	// Of a REQ.
	Transport                   Transport
	LocalTimeout, RemoteTimeout ib.AckTimeout
	MaxRetries                  uint8
	MTU                         ib.MTU
	LocalLID, RemoteLID         ib.LID
	LocalGID, RemoteGID         ib.GID
	FlowLabel                   uint32
	Rate, TrafficClass          uint8
	HopLimit, SL, SubnetLocal   uint8

	// Timeout is a REQ's for acknowledgements, a REP's delay of them, or an MRA's for the answer.
	Timeout  ib.AckTimeout
	Failover uint8
	About    uint8
	Reason   uint16 // of a REJ; the status of a SIDRRep
	InfoSize uint8
	Info     [72]byte

	Private []byte
}

// layout names the place of each field once, for both reading and writing.
func (m *CM) layout(header, c codec) {
	field(header, &m.Transaction, 8, 0, 64)
	field(header, &m.Modifier, 20, 0, 32)
	field(c, &m.LocalID, 0, 0, 32)
	if m.Kind >= MRA && m.Kind <= DREP {
		field(c, &m.RemoteID, 4, 0, 32)
	}
	switch m.Kind {
	case REQ:
		m.layOutRequest(c)
	case MRA:
		field(c, &m.About, 8, 0, 2)
		field(c, &m.Timeout, 9, 0, 5)
	case REJ:
		field(c, &m.About, 8, 0, 2)
		field(c, &m.InfoSize, 9, 0, 7)
		field(c, &m.Reason, 10, 0, 16)
		c.bytes(m.Info[:], 12)
	case REP:
		field(c, &m.QKey, 8, 0, 32)
		field(c, &m.QPN, 12, 0, 24)
		field(c, &m.PSN, 20, 0, 24)
		field(c, &m.ResponderResources, 24, 0, 8)
		field(c, &m.InitiatorDepth, 25, 0, 8)
		field(c, &m.Timeout, 26, 0, 5)
		field(c, &m.Failover, 26, 5, 2)
		field(c, &m.FlowControl, 26, 7, 1)
		field(c, &m.RNRRetryCount, 27, 0, 3)
		field(c, &m.SRQ, 27, 3, 1)
		field(c, &m.GUID, 28, 0, 64)
		m.layOutVendor(c, 15, 19, 23)
	case DREQ:
		field(c, &m.QPN, 8, 0, 24)
	case SIDRReq:
		field(c, &m.PKey, 4, 0, 16)
		field(c, &m.Service, 8, 0, 64)
	case SIDRRep:
		field(c, &m.Reason, 4, 0, 8)
		field(c, &m.InfoSize, 5, 0, 8)
		field(c, &m.QPN, 8, 0, 24)
		field(c, &m.Service, 12, 0, 64)
		field(c, &m.QKey, 20, 0, 32)
		c.bytes(m.Info[:], 24)
	}
}

// layOutVendor takes the places of the vendor ID's three bytes, which a REP has apart.
func (m *CM) layOutVendor(c codec, high, middle, low int) {
	b := [3]uint8{uint8(m.Vendor >> 16), uint8(m.Vendor >> 8), uint8(m.Vendor)}
	for i, at := range [...]int{high, middle, low} {
		field(c, &b[i], at, 0, 8)
	}
	if !c.writes {
		m.Vendor = uint32(b[0])<<16 | uint32(b[1])<<8 | uint32(b[2])
	}
}

func (m *CM) layOutRequest(c codec) {
	m.layOutVendor(c, 5, 6, 7)
	field(c, &m.Service, 8, 0, 64)
	field(c, &m.GUID, 16, 0, 64)
	field(c, &m.QKey, 28, 0, 32)
	field(c, &m.QPN, 32, 0, 24)
	field(c, &m.ResponderResources, 35, 0, 8)
	field(c, &m.InitiatorDepth, 39, 0, 8)
	field(c, &m.RemoteTimeout, 43, 0, 5)
	field(c, &m.Transport, 43, 5, 2)
	field(c, &m.FlowControl, 43, 7, 1)
	field(c, &m.PSN, 44, 0, 24)
	field(c, &m.LocalTimeout, 47, 0, 5)
	field(c, &m.RetryCount, 47, 5, 3)
	field(c, &m.PKey, 48, 0, 16)
	field(c, &m.MTU, 50, 0, 4)
	field(c, &m.RNRRetryCount, 50, 5, 3)
	field(c, &m.MaxRetries, 51, 0, 4)
	field(c, &m.SRQ, 51, 4, 1)
	field(c, &m.LocalLID, 52, 0, 16)
	field(c, &m.RemoteLID, 54, 0, 16)
	c.bytes(m.LocalGID[:], 56)
	c.bytes(m.RemoteGID[:], 72)
	field(c, &m.FlowLabel, 88, 0, 20)
	field(c, &m.Rate, 91, 2, 6)
	field(c, &m.TrafficClass, 92, 0, 8)
	field(c, &m.HopLimit, 93, 0, 8)
	field(c, &m.SL, 94, 0, 4)
	field(c, &m.SubnetLocal, 94, 4, 1)
	field(c, &m.Timeout, 95, 0, 5)
}

// codec reads fields from b or, if it writes, puts them into a b that starts as zeros.
type codec struct {
	b      []byte
	writes bool
}

func (c codec) bytes(value []byte, at int) {
	if c.writes {
		copy(c.b[at:], value)
	} else {
		copy(value, c.b[at:])
	}
}

// field is width bits, which begin skip bits below the top of byte at.
func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c codec, value *T, at, skip, width int) {
	word, shift, mask := be.Uint64(c.b[at:]), 64-skip-width, uint64(1<<64-1)>>(64-width)
	if c.writes {
		be.PutUint64(c.b[at:], word|uint64(*value)&mask<<shift)
	} else {
		*value = T(word >> shift & mask)
	}
}

// Append adds m to b as a management datagram. Its private data is padded with zeros.
func (m *CM) Append(b []byte) []byte {
	b = append(b, make([]byte, madSize)...)
	mad := b[len(b)-madSize:]
	be.PutUint32(mad, cmPreamble)
	be.PutUint16(mad[16:], uint16(m.Kind))
	m.layout(codec{mad, true}, codec{mad[madHeaderSize:], true})
	copy(mad[madSize-m.Kind.PrivateSize():], m.Private)
	return b
}

// ErrNotCM is the reason for which CM.Parse refuses a payload.
var ErrNotCM = errors.New("management datagram is not a known message of the connection manager")

// Parse fills m from a datagram's payload, of which it keeps no part.
func (m *CM) Parse(mad []byte) error {
	if len(mad) != madSize || be.Uint32(mad) != cmPreamble {
		return ErrNotCM
	}
	*m = CM{Kind: CMKind(be.Uint16(mad[16:]))}
	if _, known := privateAt[m.Kind]; !known {
		return ErrNotCM
	}
	m.layout(codec{b: mad}, codec{b: mad[madHeaderSize:]})
	m.Private = append(m.Private, mad[madSize-m.Kind.PrivateSize():]...)
	return nil
}

// Addressing is how rdma_cm begins the private data of a REQ or a SIDRReq.
type Addressing struct {
	Source      netip.AddrPort
	Destination netip.Addr
}

// AddressingSize is its size.
const AddressingSize = 36

// Append adds a to b. Unlike in a GID, zeros precede an IPv4 address.
func (a *Addressing) Append(b []byte) []byte {
	version := byte(6)
	if a.Destination.Is4() {
		version = 4
	}
	b = be.AppendUint16(append(b, 0, version<<4), a.Source.Port())
	for _, address := range [...]netip.Addr{a.Source.Addr(), a.Destination} {
		b = append(append(b, make([]byte, 16-address.BitLen()/8)...), address.AsSlice()...)
	}
	return b
}

// Parse reads the start of private data, and reports whether it is well formed.
func (a *Addressing) Parse(b []byte) bool {
	if len(b) < AddressingSize || b[0] != 0 || b[1]>>4 != 4 && b[1]>>4 != 6 {
		return false
	}
	address := func(b []byte, version byte) netip.Addr {
		if version == 4 {
			return netip.AddrFrom4([4]byte(b[12:]))
		}
		return netip.AddrFrom16([16]byte(b))
	}
	a.Source, a.Destination = netip.AddrPortFrom(address(b[4:], b[1]>>4), be.Uint16(b[2:])), address(b[20:], b[1]>>4)
	return true
}
