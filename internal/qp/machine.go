// Package qp is the transport of a queue pair: its states, its requester and its
// responder, with their retries.
//
// It does no I/O, and has no goroutine, lock or clock. The caller serialises all
// calls on a [Machine], passes the time in, and carries packets between machines:
//
//	m.HandlePacket(now, &p)       // for each packet that arrives
//	m.HandleTimeout(now)          // once m.Deadline() has come
//	for m.NextResponse(&p) { … }  // after either, and when work is posted
//	for m.NextRequest(now, &p) { … }
package qp

import (
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
)

// Queues are a machine's work queues and completion queues.
type Queues interface {
	// NextSend takes the next send request, if there is one. It reuses r's slices.
	NextSend(r *ring.Request) bool
	// NextRecv takes the next receive request in the same way.
	NextRecv(r *ring.Receive) bool
	CompleteSend(c ring.Completion)
	CompleteRecv(c ring.Completion)
}

// Adapter is what a machine needs of the objects around it.
type Adapter interface {
	// Raise reports an asynchronous event of the queue pair's.
	Raise(event ib.EventType)
	// Address returns the address vector of an address handle.
	Address(handle uint32) (*ib.AHAttr, error)
	Bind(b ring.Bind) error
	Invalidate(key ib.RKey) error
}

// Memory checks a machine's accesses to registered memory, as [memreg.Domain] does.
type Memory interface {
	Local(spans []memreg.Span, list []ib.SGE, offset, n uint64, need ib.Access) ([]memreg.Span, error)
	Remote(spans []memreg.Span, addr ib.RemoteAddr, length, offset, n uint64, need ib.Access) ([]memreg.Span, error)
}

// Config is what a machine is given for life.
type Config struct {
	_       [0]func()
	Type    ib.QPType
	Num     ib.QPN
	Cap     ib.QPCap
	PortMTU ib.MTU // bounds a datagram
	Queues  Queues
	Adapter Adapter
	Memory  Memory
	// RecvMemory holds the receive buffers: a shared receive queue has its own protection domain.
	RecvMemory Memory
	// Burst is the most payload that one Packet may stand for. With less than two
	// path MTUs, each Packet is one packet.
	Burst uint64
	// Privileged allows a Q_Key that has its top bit set.
	Privileged bool
}

// Packet is a run of consecutive packets of one message. It is as long as
// Config.Burst and the link allow. Its opcode is that of one packet that began and ended where the run does.
type Packet struct {
	wire.Header
	Count  uint64 // packets in the run
	Length uint64 // bytes of payload
	// Payload refers to the sender's memory. It is valid until the next call that
	// asks the sender for a packet.
	Payload []memreg.Span
	// Why explains a NAK, where the link can carry that, or the receiver's Verdict.
	Why error

	// Address is where a datagram goes. The link fills in the rest for its receiver.
	Address *ib.AHAttr
	GRH     *[ib.GRHSize]byte // nil if it has none
	SLID    ib.LID
}

// Machine is the transport of one queue pair.
type Machine struct {
	config    Config
	transport wire.Transport
	attr      ib.QPAttr // its PSNs are as last set; the live ones are in req and resp
	req       requester
	resp      responder
	failure   error
	stats     Stats
}

var transports = map[ib.QPType]wire.Transport{ib.RC: wire.RC, ib.UC: wire.UC, ib.UD: wire.UD}

// New returns a machine in the RESET state.
func New(config Config) *Machine {
	m := &Machine{config: config, transport: transports[config.Type]}
	m.reset()
	return m
}

func (m *Machine) reset() {
	m.attr = ib.QPAttr{Cap: m.config.Cap}
	if m.transport == wire.UD {
		m.attr.PathMTU = m.config.PortMTU
	}
	m.req, m.resp, m.failure = requester{}, responder{}, nil
}

// SetBurst replaces Config.Burst.
func (m *Machine) SetBurst(burst uint64) { m.config.Burst = burst }

// State returns the current state.
func (m *Machine) State() ib.QPState { return m.attr.State }

// Attr returns the current attributes.
func (m *Machine) Attr() ib.QPAttr {
	attr := m.attr
	attr.CurState = attr.State
	attr.SQPSN, attr.RQPSN = m.req.psn(m.req.high), m.resp.expected
	attr.SQDraining = m.draining()
	return attr
}

// Failure says why the machine is in the ERR or SQE state, and matches the status that
// this gave. It is nil in other states.
func (m *Machine) Failure() error { return m.failure }

// Fail moves the machine to the ERR state, for a reason outside the transport.
func (m *Machine) Fail(why error) {
	if m.attr.State != ib.StateErr && m.attr.State != ib.StateReset {
		m.attr.State, m.failure = ib.StateErr, why
		m.req.stopTimers()
		m.Flush()
	}
}

// Flush completes posted work with an error: all of it in the ERR state, and sends in SQE.
func (m *Machine) Flush() {
	if m.attr.State >= ib.StateSQE {
		m.flushSends()
	}
	if m.attr.State == ib.StateErr {
		m.flushReceives()
	}
}

// InHand returns how many sends and receives the machine has taken and not completed.
func (m *Machine) InHand() (sends, receives int) {
	if m.resp.holding {
		receives = 1
	}
	return m.req.pending.count, receives
}

// HandlePacket takes in a packet for this queue pair.
func (m *Machine) HandlePacket(now time.Duration, p *Packet) Verdict {
	verdict := m.dispatch(now, p)
	if verdict == Accepted {
		m.stats.PacketsReceived += p.Count
		m.stats.BytesReceived += p.Length
	} else {
		m.stats.Drops[verdict]++
	}
	return verdict
}

func (m *Machine) dispatch(now time.Duration, p *Packet) Verdict {
	switch shape := p.Opcode.Shape(); {
	case !m.receives():
		return WrongState
	case shape.Transport != m.transport:
		return WrongTransport
	case shape.Kind.IsResponse():
		return m.handleResponse(now, p, shape)
	case m.transport == wire.UD:
		return m.handleDatagram(p, shape)
	default:
		if m.awaitsFirstPacket() {
			m.resp.established = true
			m.config.Adapter.Raise(ib.EventCommEst)
		}
		if m.transport == wire.UC {
			return m.handleUnreliable(p, shape)
		}
		return m.handleRequest(p, shape)
	}
}

// JoinSize returns the path MTU if h is the very packet that m is waiting for, and otherwise 0.
// Only such a packet, full to that size, may begin a run that a link has put together.
func (m *Machine) JoinSize(h *wire.Header) int {
	awaited := m.resp.expected
	if h.Opcode.Shape().Kind.IsResponse() {
		awaited = m.req.psn(m.req.acked)
	}
	if h.PSN != awaited {
		return 0
	}
	return m.attr.PathMTU.Bytes()
}

func (m *Machine) awaitsFirstPacket() bool { return m.attr.State == ib.StateRTR && !m.resp.established }

func (m *Machine) receives() bool { return m.attr.State >= ib.StateRTR && m.attr.State != ib.StateErr }

// start begins an outgoing packet.
func (m *Machine) start(p *Packet, opcode wire.Opcode, psn ib.PSN) {
	*p = Packet{Header: wire.Header{Opcode: opcode, DestQPN: m.attr.DestQPN, PSN: psn}, Count: 1}
}

func (m *Machine) mtu() uint64 { return uint64(m.attr.PathMTU.Bytes()) }

// run returns the size of the next Packet of a message that has left bytes to go.
func (m *Machine) run(left uint64) (count, length uint64) {
	length = min(left, max(m.burst()&^(m.mtu()-1), m.mtu()))
	return m.packets(length), length
}

// wellCut reports whether a run's payload fills its packets as this end's path MTU demands.
func (m *Machine) wellCut(p *Packet, shape wire.Shape) bool {
	if !shape.Last {
		return p.Length == p.Count*m.mtu()
	}
	return m.packets(p.Length) == p.Count && (p.Length > 0 || shape.First)
}

// SourceFailed tells the sender of p that its payload could not be read, which
// the receiver reported as Unreadable.
func (m *Machine) SourceFailed(p *Packet) {
	if p.Opcode.Shape().Kind.IsResponse() {
		m.refuseAnswer(p.PSN, p.Why)
	} else {
		m.abandonRequest(p.PSN, p.Why)
	}
}
