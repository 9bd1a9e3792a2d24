// Package wire describes InfiniBand and RoCEv2 packets and the connection manager's
// messages, and turns them into bytes and back.
package wire

import "fmt"

// Opcode is the first byte of the base transport header.
type Opcode uint8

// Kind is what a packet asks for or answers, whatever its place in its message.
type Kind uint8

// The kinds of packet. Requests come before responses.
const (
	Reserved Kind = iota
	Send
	Write
	ReadRequest
	CompareSwap
	FetchAdd
	ReadResponse
	Ack
	AtomicAck
)

var kindNames = [...]string{
	Reserved: "reserved operation", Send: "send", Write: "write", ReadRequest: "read", CompareSwap: "compare-swap",
	FetchAdd: "fetch-add", ReadResponse: "read response", Ack: "acknowledgement", AtomicAck: "atomic response",
}

func (k Kind) String() string { return kindNames[k] }

// IsResponse reports whether the packet is for a requester.
func (k Kind) IsResponse() bool { return k >= ReadResponse }

// Transport is the service that an opcode belongs to: its top three bits.
type Transport uint8

// The transports.
const (
	RC Transport = 0
	UC Transport = 1
	UD Transport = 3
)

// Shape is all that an opcode says.
type Shape struct {
	Transport   Transport
	Kind        Kind
	First, Last bool // of its message; both for a message of one packet
	Imm, Inv    bool // it carries immediate data, or a key to invalidate
}

// reliable lists the reliable connection's opcodes.
var reliable = [1 << 5]Shape{
	0x00: {Kind: Send, First: true},
	0x01: {Kind: Send},
	0x02: {Kind: Send, Last: true},
	0x03: {Kind: Send, Last: true, Imm: true},
	0x04: {Kind: Send, First: true, Last: true},
	0x05: {Kind: Send, First: true, Last: true, Imm: true},
	0x06: {Kind: Write, First: true},
	0x07: {Kind: Write},
	0x08: {Kind: Write, Last: true},
	0x09: {Kind: Write, Last: true, Imm: true},
	0x0a: {Kind: Write, First: true, Last: true},
	0x0b: {Kind: Write, First: true, Last: true, Imm: true},
	0x0c: {Kind: ReadRequest, First: true, Last: true},
	0x0d: {Kind: ReadResponse, First: true},
	0x0e: {Kind: ReadResponse},
	0x0f: {Kind: ReadResponse, Last: true},
	0x10: {Kind: ReadResponse, First: true, Last: true},
	0x11: {Kind: Ack, First: true, Last: true},
	0x12: {Kind: AtomicAck, First: true, Last: true},
	0x13: {Kind: CompareSwap, First: true, Last: true},
	0x14: {Kind: FetchAdd, First: true, Last: true},
	0x16: {Kind: Send, Last: true, Inv: true},
	0x17: {Kind: Send, First: true, Last: true, Inv: true},
}

// shapes adds the other transports, which have some of the same operations.
var shapes = func() (table [256]Shape) {
	for op := range table {
		s, transport := reliable[op%len(reliable)], Transport(op/len(reliable))
		plain := (s.Kind == Send || s.Kind == Write) && !s.Inv
		if transport == RC || transport == UC && plain || transport == UD && plain && s.Kind == Send && s.First && s.Last {
			table[op] = s
		}
		table[op].Transport = transport
	}
	return table
}()

// opcodes is shapes the other way round.
var opcodes = func() (table [len(kindNames) << 7]Opcode) {
	for op, s := range shapes {
		table[s.index()] = Opcode(op)
	}
	return table
}()

func (s Shape) index() int {
	i := int(s.Kind)<<7 | int(s.Transport)<<4
	if s.Inv {
		i |= 8
	}
	if s.First {
		i |= 4
	}
	if s.Last {
		i |= 2
	}
	if s.Imm {
		i |= 1
	}
	return i
}

// Opcode returns the opcode of a shape that has one.
func (s Shape) Opcode() Opcode { return opcodes[s.index()] }

// Only returns the reliable opcode for a whole message of one packet, with no immediate data.
func (k Kind) Only() Opcode { return Shape{Kind: k, First: true, Last: true}.Opcode() }

// Shape returns what o says. Its Kind is Reserved if o is unknown.
func (o Opcode) Shape() Shape { return shapes[o] }

func (o Opcode) String() string { return fmt.Sprintf("%v (opcode %#02x)", shapes[o].Kind, uint8(o)) }

func (s Shape) hasRETH() bool      { return s.Kind == ReadRequest || s.Kind == Write && s.First }
func (s Shape) hasAtomicETH() bool { return s.Kind == CompareSwap || s.Kind == FetchAdd }
func (s Shape) hasAETH() bool      { return s.Kind.IsResponse() && (s.First || s.Last) }
func (s Shape) hasDETH() bool      { return s.Transport == UD && s.Kind == Send }
