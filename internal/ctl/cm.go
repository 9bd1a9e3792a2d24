package ctl

import (
	"context"
	"net/netip"

	"github.com/softhca/softhca/ib"
)

// Addr is a netip.AddrPort, without a zone.
type Addr struct {
	IP      [16]byte
	Port    uint16
	Version uint8 // 4, 6, or 0 for no address
}

// PackAddr returns a in the form that travels.
func PackAddr(a netip.AddrPort) Addr {
	packed := Addr{IP: a.Addr().As16(), Port: a.Port()}
	if a.Addr().Unmap().Is4() {
		packed.Version = 4
	} else if a.Addr().Is6() {
		packed.Version = 6
	}
	return packed
}

// Unpack undoes PackAddr.
func (a Addr) Unpack() netip.AddrPort {
	if a.Version == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(a.IP).Unmap(), a.Port)
}

// PortSpace is an enum rdma_port_space.
type PortSpace uint16

// The port spaces.
const (
	SpaceTCP PortSpace = 0x0106 // reliable connections
	SpaceUDP PortSpace = 0x0111 // datagrams
)

// DatagramQKey is the Q_Key of every queue pair in SpaceUDP.
const DatagramQKey ib.QKey = 0x01234567

// AnyDevice leaves the device of a communication identifier to its address.
const AnyDevice = -1

// CMCreate asks for a communication identifier.
type CMCreate struct {
	Device int64
	Queue  uint32 // for its events
	Space  PortSpace
	// Librdmacm asks for Linux's answers where package rdmacm gives more telling ones: a port that a wildcard
	// address takes is EADDRNOTAVAIL, and a request has no events until it has been accepted.
	Librdmacm bool
}

// CMOption sets one of the options that decide who may share a port.
type CMOption struct {
	ID   uint32
	Name CMOptionName
	On   bool
}

// CMOptionName is an option of rdma_set_option at the level RDMA_OPTION_ID.
type CMOptionName uint8

// The options that the daemon keeps.
const (
	CMReuseAddr CMOptionName = 1
	CMAFOnly    CMOptionName = 2
)

// CMAddress gives an identifier an address.
type CMAddress struct {
	ID   uint32
	Addr Addr
}

// CMRoute says where an identifier is. Its Port is 0 while it is on no device.
type CMRoute struct {
	Device, Port        uint32
	Local, Remote       Addr
	LocalGID, RemoteGID ib.GID
	LocalLID, RemoteLID ib.LID
	MTU                 ib.MTU
}

// MaxPrivate is the most private data that any message gives the user.
const MaxPrivate = 196

// CMParam is a struct rdma_conn_param.
type CMParam struct {
	ResponderResources, InitiatorDepth int64
	RetryCount, RNRRetryCount          int64
	PrivateSize                        int64 // may be more than Private holds
	Private                            [MaxPrivate]byte
	QPN                                ib.QPN
	FlowControl, SRQ                   bool
	ECEVendor, ECEOptions              uint32 // enhanced connection establishment, which only the two programs interpret
}

// SetPrivate sets the private data.
func (p *CMParam) SetPrivate(b []byte) {
	p.PrivateSize = int64(len(b))
	copy(p.Private[:], b)
}

// PrivateData returns what SetPrivate was given, as far as that fits.
func (p *CMParam) PrivateData() []byte { return p.Private[:min(max(p.PrivateSize, 0), MaxPrivate)] }

// CMOffer connects, accepts or rejects. The daemon moves the queue pair through its states, unless Manual.
type CMOffer struct {
	ID         uint32
	Param      CMParam
	Manual     bool
	RefuseECE  bool // the reason for a rejection is the peer's ECE options
	TOS        uint8
	AckTimeout uint8 // 0 for the usual
}

// CMMigrate moves an identifier and its events to another queue.
type CMMigrate struct{ ID, Queue uint32 }

// CMPost is an event that a client makes for itself.
type CMPost struct {
	ID     uint32
	Type   CMEventType
	Status int32
	Tag    uint32 // tells it from others of its type
}

// CMLevel answers a call that may take events out of a queue.
type CMLevel struct {
	Emptied bool // the last has gone, so one word in the queue's socket stands for nothing
}

// CMQPQuery asks what would take an identifier's queue pair to a state.
type CMQPQuery struct {
	ID    uint32
	State ib.QPState
}

// CMDestination is where datagrams for a service or a group go.
type CMDestination struct {
	AV   AV
	QPN  ib.QPN
	QKey ib.QKey
}

// CMEventType is an enum rdma_cm_event_type.
type CMEventType uint8

// The events that the daemon raises.
const (
	CMAddrResolved    CMEventType = 0 // only for librdmacm
	CMConnectRequest  CMEventType = 4
	CMConnectResponse CMEventType = 5
	CMConnectError    CMEventType = 6
	CMUnreachable     CMEventType = 7
	CMRejected        CMEventType = 8
	CMEstablished     CMEventType = 9
	CMDisconnected    CMEventType = 10
	CMTimewaitExit    CMEventType = 15
)

// CMEvent is what has happened to an identifier, which Text explains if it is a failure.
type CMEvent struct {
	ID          uint32 // 0 if there was no event
	Listener    uint32 // of a request, whose ID is new
	Type        CMEventType
	Status      int32 // a reason for rejection, a lookup's status, or minus an errno
	Route       CMRoute
	Param       CMParam // the peer's, as this end would put it
	Destination CMDestination
	Tag         uint32 // of a CMPost
	CMLevel
}

// ListenerReport describes a listener of rdma_cm.
type ListenerReport struct {
	PID     int    `json:"pid"`
	Host    string `json:"host,omitempty"`
	Space   string `json:"space"` // "tcp" or "udp"
	Address string `json:"address"`
	Port    int    `json:"port"`
	Waiting int    `json:"waiting"` // requests that it has neither accepted nor rejected
}

// Listeners asks the daemon at path for those of the caller's user. The daemon's own user and root see all.
func Listeners(ctx context.Context, path string) ([]ListenerReport, error) {
	var all []ListenerReport
	err := Ask(ctx, path, OpListListeners, nil, &all)
	return all, err
}
