// Package cm is the connection manager: the state machine of the standard's CM, with the
// IP addressing of rdma_cm.
//
// Like package qp it does no I/O, and has no goroutine, lock or clock. The caller
// serialises all calls, and passes the time in.
package cm

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// Backlog is how many requests may wait for one listener's answer. More are dropped, and come again.
	Backlog = 1024
	// maxExchanges bounds the connections on a host, with those that linger after their end.
	maxExchanges = 1 << 18
)

// Port is one of the host's ports.
type Port struct {
	Index             int // among all of the daemon's
	Host, Device, Num int
	GUID              ib.GUID
	GID               ib.GID
	LID               ib.LID // 0 on RoCE
	MTU               ib.MTU
}

// Path leads from a port to a peer's.
type Path struct {
	Port *Port
	GID  ib.GID
	LID  ib.LID
}

// AV returns the path as an address vector.
func (p Path) AV() ib.AHAttr {
	av := ib.AHAttr{Port: p.Port.Num, DLID: p.LID}
	if p.LID == 0 {
		av.IsGlobal, av.GRH = true, ib.GlobalRoute{DGID: p.GID, HopLimit: hopLimit}
	}
	return av
}

// Network carries messages.
type Network interface {
	// SendCM must not call back into the manager. by is nil for an answer to a stray message.
	SendCM(to Path, m *wire.CM, by User)
}

// User is what stands behind an ID: an application, its queue pair, and a timer.
type User interface {
	// Notify is not called once the ID has been destroyed. why is nil unless the event is a failure.
	Notify(e ctl.CMEvent, why error)
	// Admit makes the user of a request that has come for a listener, or returns nil if there is no room.
	Admit(request *ID) User
	// Ready takes the queue pair from INIT to RTS, and Flush takes it to ERR.
	Ready(attr ib.QPAttr) error
	Flush(why error)
	// SetTimer asks for a call of HandleTimeout. 0 takes that back.
	SetTimer(when time.Duration)
}

// Manager is the connection manager of a host.
type Manager struct {
	network Network
	timeout time.Duration
	bound   map[service]map[*ID]struct{}
	byLocal map[uint32]*ID
	// These two are by the peer's communication ID, and by its queue pair.
	byPeer, byQP map[peerKey]*ID
	regulars     map[regularKey]regular
}

type peerKey struct {
	Path
	number uint32
	guid   ib.GUID // tells a queue pair from one of a peer that has since been restarted
}

// NewManager returns a manager that gives up on a message after timeout.
func NewManager(network Network, timeout time.Duration) *Manager {
	return &Manager{
		network: network, timeout: timeout,
		bound: map[service]map[*ID]struct{}{}, byLocal: map[uint32]*ID{}, byPeer: map[peerKey]*ID{}, byQP: map[peerKey]*ID{},
		regulars: map[regularKey]regular{},
	}
}

// state is where an ID stands.
//
//	idle ─▶ listening
//	idle ─▶ resolved ─▶ requested ─▶ replied ─▶ established ─▶ disconnecting ─▶ timewait ─▶ closed
//	                    asked ────▶ accepted ─▶ established ─▶ disconnected ──▶ timewait ─▶ closed
//
// A rejection or a silence leads from any state between to lingering, and then to closed.
type state uint8

const (
	idle state = iota
	listening
	resolved
	requested // REQ sent
	asked     // REQ received
	accepted  // REP sent
	replied   // REP received, and not yet read or confirmed by the user
	established
	disconnecting // DREQ sent
	disconnected  // DREQ received
	timewait
	lingering // never connected; it stays to repeat its last word
	closed
)

var stateNames = [...]string{
	"not resolved", "listening", "resolved and not connected", "connecting", "a request that has not been answered", "being accepted",
	"accepted and not yet established",
	"connected", "disconnecting", "disconnected by its peer", "disconnected", "finished", "finished",
}

func (s state) String() string { return stateNames[s] }

// ID is a communication identifier: a listener, or one end of a connection or of a lookup.
type ID struct {
	Space         ctl.PortSpace
	Host          int // each has its own port numbers
	Device        int // that it must use, or ctl.AnyDevice
	Local, Remote netip.AddrPort
	Path          Path
	Options
	sharing

	manager   *Manager
	user      User
	state     state
	binds     bool
	destroyed bool
	rejected  bool // by its peer
	listener  *ID  // while it counts in that one's backlog
	waiting   int  // a listener's backlog

	number   uint32 // its communication ID
	own      ib.QPN
	psn      ib.PSN // the first that it expects
	agreed   ib.QPAttr
	request  wire.CM // sent or received
	peer, qp peerKey
	last     wire.CM // what it repeats
	retry
}

// Options take effect when an identifier connects or accepts.
type Options struct {
	Manual     bool // the user moves the queue pair through its states
	TOS        uint8
	AckTimeout ib.AckTimeout // 0 for the usual
}

// NewID returns an identifier with no address yet.
func (m *Manager) NewID(space ctl.PortSpace, host, device int, user User) *ID {
	return &ID{manager: m, Space: space, Host: host, Device: device, user: user}
}

// Route says where the identifier is.
func (id *ID) Route() ctl.CMRoute {
	r := ctl.CMRoute{Local: ctl.PackAddr(id.Local), Remote: ctl.PackAddr(id.Remote)}
	if p := id.Path.Port; p != nil {
		r.Device, r.Port = uint32(p.Device), uint32(p.Num)
		r.LocalGID, r.RemoteGID, r.LocalLID, r.RemoteLID, r.MTU = p.GID, id.Path.GID, p.LID, id.Path.LID, p.MTU
	}
	return r
}

// enrol gives id a communication ID that strangers cannot guess.
func (id *ID) enrol() {
	for id.number == 0 || id.manager.byLocal[id.number] != nil {
		id.number = rand.Uint32()
	}
	id.manager.byLocal[id.number], id.psn = id, ib.PSN(0).Add(rand.Uint64())
}

func (id *ID) enter(next state) {
	id.countRegular(next)
	if id.state = next; id.listener != nil && next != asked {
		id.listener.waiting--
		id.listener = nil
	}
	if next != closed {
		return
	}
	m := id.manager
	id.stop()
	delete(m.byLocal, id.number)
	if m.byPeer[id.peer] == id {
		delete(m.byPeer, id.peer)
	}
	if m.byQP[id.qp] == id {
		delete(m.byQP, id.qp)
	}
}

func (id *ID) notify(e ctl.CMEvent, why error) {
	if e.Route = id.Route(); !id.destroyed {
		id.user.Notify(e, why)
	}
}

// message returns one that continues id's exchange.
func (id *ID) message(kind wire.CMKind) wire.CM {
	return wire.CM{Kind: kind, Transaction: id.request.Transaction, LocalID: id.number, RemoteID: id.peer.number}
}

func (id *ID) send(m wire.CM) { id.manager.network.SendCM(id.Path, &m, id.user) }
