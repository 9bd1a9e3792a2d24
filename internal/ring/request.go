package ring

import "github.com/softhca/softhca/ib"

// Request is a send work request, outside shared memory. Datagrams and binds keep
// what they need in the fields of other operations.
type Request struct {
	WRID     uint64
	Position uint64 // in the send queue
	Remote   ib.RemoteAddr
	Operand  uint64 // the value to add or to swap in
	Compare  uint64
	Imm      uint32 // or the key to invalidate
	Flags    ib.SendFlags
	Opcode   ib.Opcode
	SGList   []ib.SGE
	Inline   []byte // instead of SGList
}

// Receive is a receive work request, outside shared memory.
type Receive struct {
	WRID     uint64
	Position uint64 // in the receive queue
	SGList   []ib.SGE
	ordinal  uint32 // in a shared receive queue
}

// Datagram says where a send on a UD queue pair goes.
type Datagram struct {
	AH   uint32
	QPN  ib.QPN
	QKey ib.QKey
}

// SetDatagram makes r a datagram.
func (r *Request) SetDatagram(d Datagram) {
	r.Operand, r.Compare = uint64(d.AH)<<32|uint64(d.QPN), uint64(d.QKey)
}

// Datagram returns what SetDatagram was given.
func (r *Request) Datagram() Datagram {
	return Datagram{AH: uint32(r.Operand >> 32), QPN: ib.QPN(r.Operand), QKey: ib.QKey(r.Compare)}
}

// Bind says how to bind a memory window.
type Bind struct {
	Window       ib.RKey // any key that the window has had
	NewKey       ib.RKey
	Region       ib.LKey
	Access       ib.Access
	Addr, Length uint64
}

// SetBind makes r a bind.
func (r *Request) SetBind(b Bind) {
	r.Imm, r.Remote = uint32(b.Window), ib.RemoteAddr{Addr: b.Addr, RKey: b.NewKey}
	r.Operand, r.Compare = b.Length, uint64(b.Region)<<32|uint64(b.Access)
}

// Bind returns what SetBind was given.
func (r *Request) Bind() Bind {
	return Bind{
		Window: ib.RKey(r.Imm), NewKey: r.Remote.RKey, Region: ib.LKey(r.Compare >> 32), Access: ib.Access(r.Compare),
		Addr: r.Remote.Addr, Length: r.Operand,
	}
}
