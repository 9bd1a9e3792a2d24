package ib

import "fmt"

// MTU is the code for a packet's largest payload (enum ibv_mtu).
type MTU uint8

// The MTUs of the standard.
const (
	MTU256 MTU = iota + 1
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// Bytes returns the payload size, or 0 if m is not a valid code.
func (m MTU) Bytes() int {
	if m < MTU256 || m > MTU4096 {
		return 0
	}
	return 128 << m
}

func (m MTU) String() string {
	if m.Bytes() == 0 {
		return fmt.Sprintf("MTU(%d)", uint8(m))
	}
	return fmt.Sprint(m.Bytes())
}

// PortState is the logical state of a port (enum ibv_port_state).
type PortState uint8

// The states of a port. Only an active one carries traffic.
const (
	PortDown PortState = iota + 1
	PortInit
	PortArmed
	PortActive
)

var portStateNames = map[PortState]string{PortDown: "DOWN", PortInit: "INIT", PortArmed: "ARMED", PortActive: "ACTIVE"}

func (s PortState) String() string { return enumName(portStateNames, "PortState", s) }

// LinkLayer is the kind of network that a port is on.
type LinkLayer uint8

// The link layers. Ethernet means RoCE.
const (
	LinkLayerInfiniBand LinkLayer = iota + 1
	LinkLayerEthernet
)

var linkLayerNames = map[LinkLayer]string{LinkLayerInfiniBand: "InfiniBand", LinkLayerEthernet: "Ethernet"}

func (l LinkLayer) String() string { return enumName(linkLayerNames, "LinkLayer", l) }

// PortAttr describes a port (struct ibv_port_attr).
type PortAttr struct {
	_            [0]func()
	State        PortState
	LinkLayer    LinkLayer
	MaxMTU       MTU
	ActiveMTU    MTU
	LID          LID
	MaxMsgSize   uint32
	GIDTableLen  int
	PKeyTableLen int
	// Rate is the Gb/s of data that its link on an emulated fabric carries, or 0 if links take no time.
	Rate float64
	// Packets that the port has dropped for their partition or their Q_Key.
	BadPKeys, QKeyViolations uint64
}

// AtomicCap says what a device's atomics are atomic against (enum ibv_atomic_cap).
type AtomicCap uint8

const (
	// AtomicNone means that the device has no atomics.
	AtomicNone AtomicCap = iota
	// AtomicHCA means atomic against this device's other atomics, but not against a CPU's.
	AtomicHCA
)

// DeviceInfo describes a device (struct ibv_device_attr). The limits on numbers
// of objects apply to each opening of it.
type DeviceInfo struct {
	_               [0]func()
	Name            string
	Host            string // of an emulated fabric; empty if the daemon has none
	Slowdown        int    // of that fabric's clock, which the device follows; otherwise 1
	GUID            GUID
	Ports           int // numbered from 1
	MaxMRSize       uint64
	MaxPD           int
	MaxMR           int // regions and windows together
	MaxMW           int
	MaxAH           int
	MaxSRQ          int
	MaxSRQWR        int
	MaxCompChannels int // of all of a user's processes, with rdma_cm's event channels
	MaxCQ           int
	MaxCQE          int
	MaxQP           int
	MaxQPWR         int
	MaxSGE          int
	MaxInlineData   int
	MaxQPRdAtomic   int // reads and atomics in flight on a queue pair, in either role
	AtomicCap       AtomicCap
	// MaxMcastGroups is how many attachments to multicast groups there can be.
	MaxMcastGroups int
	// MaxRegistered bounds the bytes that one process has registered, in whole pages.
	MaxRegistered uint64
}
