package ctl

import (
	"bytes"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// A number that the user gave travels in 64 bits, so that the daemon sees a bad one as it is.

// Hello is a connection's first request.
type Hello struct{ Version uint32 }

// Index names a device, from 0, or a port, from 1.
type Index struct{ Index int64 }

// TableIndex names an entry in one of a port's tables.
type TableIndex struct{ Port, Index int64 }

// Handle names an object. That of a queue pair is its number.
type Handle struct{ Handle uint32 }

// Blob gives the length of what a passed file holds.
type Blob struct{ Length uint64 }

// Device is an ib.DeviceInfo.
type Device struct {
	Name                                  [64]byte
	Host                                  [256]byte // 64 characters; empty without a fabric
	GUID                                  ib.GUID
	MaxMRSize, MaxRegistered              uint64
	Devices                               uint32 // on the host
	Slowdown                              uint32 // what CLOCK_MONOTONIC is divided by for the device's clock
	MaxMW, MaxAH, MaxSRQ, MaxSRQWR        uint32
	MaxCompChannels, MaxMcastGroups       uint32
	Ports, MaxPD, MaxMR, MaxCQ, MaxCQE    uint32
	MaxQP, MaxQPWR, MaxSGE, MaxInlineData uint32
	MaxQPRdAtomic                         uint32
	AtomicCap                             ib.AtomicCap
}

// Info returns d in its public form.
func (d *Device) Info() ib.DeviceInfo {
	return ib.DeviceInfo{
		Name: string(bytes.TrimRight(d.Name[:], "\x00")), GUID: d.GUID, Ports: int(d.Ports), MaxMRSize: d.MaxMRSize,
		Host: string(bytes.TrimRight(d.Host[:], "\x00")), Slowdown: int(d.Slowdown),
		MaxPD: int(d.MaxPD), MaxMR: int(d.MaxMR), MaxCQ: int(d.MaxCQ), MaxCQE: int(d.MaxCQE),
		MaxQP: int(d.MaxQP), MaxQPWR: int(d.MaxQPWR), MaxSGE: int(d.MaxSGE), MaxInlineData: int(d.MaxInlineData),
		MaxQPRdAtomic: int(d.MaxQPRdAtomic), AtomicCap: d.AtomicCap, MaxRegistered: d.MaxRegistered,
		MaxMW: int(d.MaxMW), MaxAH: int(d.MaxAH), MaxSRQ: int(d.MaxSRQ), MaxSRQWR: int(d.MaxSRQWR),
		MaxCompChannels: int(d.MaxCompChannels), MaxMcastGroups: int(d.MaxMcastGroups),
	}
}

// Port is an ib.PortAttr.
type Port struct {
	State                     ib.PortState
	LinkLayer                 ib.LinkLayer
	MaxMTU, ActiveMTU         ib.MTU
	LID                       ib.LID
	MaxMsgSize                uint32
	GIDTableLen, PKeyTableLen uint32
	BadPKeys, QKeyViolations  uint64
	Interface                 uint32 // the index of a RoCE port's
	Link                      PortSpeed
}

// PortSpeed describes a port's link.
type PortSpeed struct {
	Megabits            uint32 // of data in a second; 0 if it takes no time
	Speed, Width, Lanes uint8  // as in struct ibv_port_attr
}

// Attr returns p in its public form.
func (p *Port) Attr() ib.PortAttr {
	return ib.PortAttr{
		State: p.State, LinkLayer: p.LinkLayer, MaxMTU: p.MaxMTU, ActiveMTU: p.ActiveMTU, LID: p.LID,
		MaxMsgSize: p.MaxMsgSize, GIDTableLen: int(p.GIDTableLen), PKeyTableLen: int(p.PKeyTableLen),
		BadPKeys: p.BadPKeys, QKeyViolations: p.QKeyViolations, Rate: float64(p.Link.Megabits) / 1000,
	}
}

// SetPort takes a port up or down.
type SetPort struct {
	Device, Port int64
	Up           bool
}

// Trace asks for the way between two of the fabric's ports, by their indices.
type Trace struct{ From, To int64 }

// SetMishaps has a RoCE port mistreat the packets that arrive.
type SetMishaps struct {
	Device, Port int64
	Mishaps      Mishaps
}

// Mishaps is a udp.Mishaps.
type Mishaps struct {
	Seed                     uint64
	Loss, Duplicate, Reorder float64
}

// Event is an asynchronous event, which Text explains.
type Event struct {
	Pending uint32 // events, this one included; 0 if there was none
	Object  uint32 // a handle, or a port's number
	Type    ib.EventType
}

// Open ties a connection to a device.
type Open struct {
	Device     int64
	Canary     uint64 // see memreg.Canary
	Namespaces sys.Namespaces
	Direct     bool // the client offers to use the direct lane
	Terse      bool // its program has no way to ask why a datagram was dropped, so the log should say
}

// Opened answers Open.
type Opened struct {
	Salt   uint32 // of the key table
	Direct bool   // it may use the direct lane
	ByPID  bool   // the daemon reaches its private memory even without OpPassMemory
	Strict bool   // end each post with OpPosted, and send OpReleaseSends before waiting
}

// RegMR registers a region.
type RegMR struct {
	Region
	Replaces  Keys // a region that the client closes next, and that need not count against its limit
	Locked    bool
	InPlace   bool // it takes over the keys of Replaces, which ends with that; only for private memory
	SamePages bool // it also takes over the pages of Replaces, wherever they are now
	Foreign   Foreign
}

// AllocMW asks for a memory window.
type AllocMW struct {
	PD   uint32
	Type ib.MWType
}

// Region is a memreg.Region.
type Region struct {
	Addr, Length, Backing uint64
	PD                    uint32
	Access                ib.Access
	Shared                bool
}

// Keys name a region.
type Keys struct {
	LKey ib.LKey
	RKey ib.RKey
}

// CreateCQ asks for a completion queue.
type CreateCQ struct {
	Depth      int64
	Channel    uint32 // 0 for none
	Timestamps bool
}

// ResizeCQ asks for another depth.
type ResizeCQ struct {
	Depth  int64
	Handle uint32
}

// CQ is a completion queue, and the ring in it that this client may write.
type CQ struct {
	Layout ring.CQLayout
	Ring   uint64
}

// CreateQP asks for a queue pair.
type CreateQP struct {
	SendDepth, RecvDepth, SendSGE, RecvSGE, Inline int64
	SRQ                                            uint32 // 0 for none
	PD, SendCQ, RecvCQ                             uint32
	Type                                           ib.QPType
	SignalAll                                      bool // the client flags each request itself; only strict mode cares
}

// QueueIDs name a queue pair's work queues in completions. A reset changes them.
type QueueIDs struct{ Send, Recv ring.QueueID }

// QP is a new queue pair.
type QP struct {
	Layout     ring.QPLayout
	Queues     QueueIDs
	Num        ib.QPN
	Slot       uint32 // on the doorbell
	Send, Recv ring.Geometry
}

// ModifyQP changes a queue pair's attributes.
type ModifyQP struct {
	Attr QPAttr
	Num  ib.QPN
	Mask ib.AttrMask
}

// Explanation says why a queue pair failed, in the Text that follows it. That is empty if it has not.
type Explanation struct{ Status ib.Status }

// CreateAH asks for an address handle.
type CreateAH struct {
	AV AV
	PD uint32
}

// ReplyPath asks for the way back to a datagram's sender.
type ReplyPath struct {
	Port   int64
	SLID   ib.LID
	SL     uint8
	HasGRH bool
	GRH    [ib.GRHSize]byte
}

// Group names a multicast group.
type Group struct {
	GID ib.GID
	LID ib.LID
}

// Membership is a queue pair's place in a group.
type Membership struct {
	Group Group
	QPN   ib.QPN
}

// CreateSRQ asks for a shared receive queue.
type CreateSRQ struct {
	Depth, SGE int64
	PD         uint32
}

// SRQ is a new shared receive queue.
type SRQ struct {
	Layout ring.SRQLayout
	Handle uint32
	Slots  ring.Geometry
}

// SRQLimit is the limit of a shared receive queue.
type SRQLimit struct {
	Limit  int64
	Handle uint32
}

// Route is all that a poster needs to execute requests on the direct lane.
type Route struct {
	Number uint32 // what the gate holds while this route is open

	// The peer's process.
	Client uint64 // differs for every opening of a device, on any daemon
	Canary uint64
	PID    uint32
	Salt   uint32

	// The peer's queue pair.
	Layout          ring.QPLayout
	RecvCQ          CQ
	RecvQueue       ring.QueueID
	HasChannel      bool
	SRQ             ring.SRQLayout
	PD, RecvPD      uint32
	Access          ib.Access
	MaxDestRdAtomic uint32

	// The poster's queue pair.
	SendCQ      CQ
	Type        ib.QPType
	MaxRdAtomic uint32
	MTU         ib.MTU
}
