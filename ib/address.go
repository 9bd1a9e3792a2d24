package ib

import (
	"fmt"
	"net/netip"
)

// GID is a port's global identifier (union ibv_gid), in the form of an IPv6 address.
type GID [16]byte

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// GUID is the unique number of a device or port.
type GUID uint64

func (g GUID) String() string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(g>>48), uint16(g>>32), uint16(g>>16), uint16(g))
}

// LID is a port's local identifier within its subnet.
type LID uint16

// PKey is a partition key. Its top bit means full membership.
type PKey uint16

// QPN is a queue pair's 24-bit number.
type QPN uint32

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
