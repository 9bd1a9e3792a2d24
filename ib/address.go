package ib

import (
	"fmt"
	"net/netip"
)

// GID is a port's global identifier (union ibv_gid), in the form of an IPv6 address.
type GID [16]byte

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// IsMulticast reports whether g names a group: it starts with ff, or is an IPv4 group such as ::ffff:239.1.2.3.
func (g GID) IsMulticast() bool { return netip.AddrFrom16(g).Unmap().IsMulticast() }

// GUID is the unique number of a device or port.
type GUID uint64

func (g GUID) String() string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(g>>48), uint16(g>>32), uint16(g>>16), uint16(g))
}

// LID is a port's local identifier within its subnet.
type LID uint16

// IsMulticast reports whether l names a group: 0xc000 to 0xfffe.
func (l LID) IsMulticast() bool { return l >= 0xc000 && l != 0xffff }

// PKey is a partition key. Its top bit means full membership.
type PKey uint16

// Admits reports whether holders of two keys may talk: they must be in one
// partition, and at least one of them a full member.
func (k PKey) Admits(other PKey) bool {
	const full = 0x8000
	return k&^full == other&^full && k&^full != 0 && (k|other)&full != 0
}

func (k PKey) String() string { return fmt.Sprintf("%#04x", uint16(k)) }

// QKey is the key that a datagram must carry to reach a queue pair.
type QKey uint32

// QKeyOwn, set in a request's QKey, sends the queue pair's own key instead.
// Only root may give a queue pair a key that has this bit.
const QKeyOwn QKey = 1 << 31

func (k QKey) String() string { return fmt.Sprintf("%#x", uint32(k)) }

// GRHSize is the room for a global route header at the start of every datagram's
// receive buffer. The payload follows it, whether or not a header came.
const GRHSize = 40

// QPN is a queue pair's 24-bit number.
type QPN uint32

// MulticastQPN is the destination of a datagram to a group.
const MulticastQPN QPN = 0xffffff

func (n QPN) String() string { return fmt.Sprintf("%#x", uint32(n)) }

// PSN is a 24-bit packet sequence number. It wraps, so compare with Sub, never with <.
type PSN uint32

const psnMask = 1<<24 - 1

// Add returns the PSN that comes n packets after p.
func (p PSN) Add(n uint64) PSN { return (p + PSN(n)) & psnMask }

// Sub returns how far p is ahead of q; it is negative if p is behind.
func (p PSN) Sub(q PSN) int32 { return int32((p-q)<<8) >> 8 }

func (p PSN) String() string { return fmt.Sprintf("%#x", uint32(p)) }

// AHAttr is an address vector (struct ibv_ah_attr): the path to a remote port.
type AHAttr struct {
	_        [0]func()
	DLID     LID
	SL       uint8 // service level, 0 to 15
	Port     int   // the local port, from 1
	IsGlobal bool  // GRH is valid
	GRH      GlobalRoute
}

// GlobalRoute is the part of an address vector that uses GIDs (struct ibv_global_route).
type GlobalRoute struct {
	_            [0]func()
	DGID         GID
	SGIDIndex    int
	FlowLabel    uint32
	HopLimit     uint8
	TrafficClass uint8
}
