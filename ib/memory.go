package ib

import "fmt"

// LKey lets the owner of a memory region name it in a work request.
type LKey uint32

func (k LKey) String() string { return fmt.Sprintf("%#x", uint32(k)) }

// RKey lets a peer name a memory region. It never equals the region's LKey.
type RKey uint32

func (k RKey) String() string { return fmt.Sprintf("%#x", uint32(k)) }

// Next returns the key with which to bind a window again (ibv_inc_rkey).
func (k RKey) Next() RKey { return k&^0xff | (k+1)&0xff }

// MWType is the kind of a memory window (enum ibv_mw_type).
type MWType uint8

const (
	// MWType1 windows work through any queue pair of their domain, and can be rebound at any time.
	MWType1 MWType = 1
	// MWType2 windows work only through the queue pair that bound them, until they are invalidated.
	MWType2 MWType = 2
)

// Access is a set of rights (enum ibv_access_flags). Local reads are always allowed.
type Access uint32

// The rights of a memory region. A queue pair grants the remote ones separately.
const (
	AccessLocalWrite   Access = 1 << 0
	AccessRemoteWrite  Access = 1 << 1
	AccessRemoteRead   Access = 1 << 2
	AccessRemoteAtomic Access = 1 << 3
	// AccessMWBind lets windows be bound to a region.
	AccessMWBind Access = 1 << 4
	// AccessZeroBased makes addresses in a window of type 2 count from its start.
	AccessZeroBased Access = 1 << 5
	// AccessOnDemand leaves a region's pages as they are, until they are accessed.
	AccessOnDemand Access = 1 << 6
	// AccessRelaxedOrdering permits an optimisation, and may be ignored.
	AccessRelaxedOrdering Access = 1 << 20
)

var accessNames = map[Access]string{
	AccessLocalWrite:      "AccessLocalWrite",
	AccessRemoteWrite:     "AccessRemoteWrite",
	AccessRemoteRead:      "AccessRemoteRead",
	AccessRemoteAtomic:    "AccessRemoteAtomic",
	AccessMWBind:          "AccessMWBind",
	AccessZeroBased:       "AccessZeroBased",
	AccessOnDemand:        "AccessOnDemand",
	AccessRelaxedOrdering: "AccessRelaxedOrdering",
}

func (a Access) String() string { return flagNames(accessNames, a) }

// SGE is one entry of a scatter/gather list (struct ibv_sge). Addr is resolved
// through the key and checked against its region; it is never used as a pointer.
type SGE struct {
	Addr   uint64
	Length uint32
	LKey   LKey
}

// RemoteAddr is a place in a peer's memory region.
type RemoteAddr struct {
	Addr uint64
	RKey RKey
}
