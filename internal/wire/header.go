package wire

import (
	"encoding/binary"
	"errors"

	"github.com/softhca/softhca/ib"
)

// Header holds the base transport header and its extensions. The opcode says
// which of the extensions are present.
type Header struct {
	Opcode    Opcode
	Solicited bool
	AckReq    bool
	Syndrome  Syndrome // AETH
	PKey      ib.PKey
	DestQPN   ib.QPN
	PSN       ib.PSN

	QKey      ib.QKey       // DETH
	SrcQPN    ib.QPN        // DETH
	Remote    ib.RemoteAddr // RETH and AtomicETH
	DMALength uint32        // RETH
	Imm       uint32        // ImmDt, or the key of an IETH
	MSN       uint32        // AETH
	Operand   uint64        // AtomicETH: the value to add or to swap in
	Compare   uint64        // AtomicETH
	Original  uint64        // AtomicAckETH
}

const (
	bthSize          = 12
	dethSize         = 8
	rethSize         = 16
	atomicETHSize    = 28
	aethSize         = 4
	atomicAckETHSize = 8
	immSize          = 4

	low24 = 1<<24 - 1
)

// MinPacket is the size of a base transport header and an ICRC.
const MinPacket = bthSize + ICRCSize

// The reasons for which Parse refuses a packet.
var (
	ErrShort   = errors.New("packet is shorter than its headers and padding")
	ErrVersion = errors.New("packet has an unknown transport version")
	ErrPadding = errors.New("packet is not padded to a multiple of 4 bytes")
)

var be = binary.BigEndian

func topBit(set bool) byte {
	if set {
		return 0x80
	}
	return 0
}

// Append adds the headers, the payload and its padding to b.
func (h *Header) Append(b, payload []byte) []byte {
	var zeros [3]byte
	return append(append(h.AppendHeaders(b, len(payload)), payload...), zeros[:Padding(len(payload))]...)
}

// Padding returns how many zeros follow a payload.
func Padding(payload int) int { return -payload & 3 }

// AppendHeaders adds what precedes a payload of the given length.
func (h *Header) AppendHeaders(b []byte, payload int) []byte {
	b = append(b, byte(h.Opcode), topBit(h.Solicited)|byte(Padding(payload))<<4)
	b = be.AppendUint16(b, uint16(h.PKey))
	b = be.AppendUint32(b, uint32(h.DestQPN)&low24)
	b = be.AppendUint32(b, uint32(topBit(h.AckReq))<<24|uint32(h.PSN)&low24)

	s := h.Opcode.Shape()
	if s.hasDETH() {
		b = be.AppendUint32(be.AppendUint32(b, uint32(h.QKey)), uint32(h.SrcQPN)&low24)
	}
	if s.hasRETH() || s.hasAtomicETH() {
		b = be.AppendUint32(be.AppendUint64(b, h.Remote.Addr), uint32(h.Remote.RKey))
	}
	if s.hasRETH() {
		b = be.AppendUint32(b, h.DMALength)
	}
	if s.hasAtomicETH() {
		b = be.AppendUint64(be.AppendUint64(b, h.Operand), h.Compare)
	}
	if s.hasAETH() {
		b = be.AppendUint32(b, uint32(h.Syndrome)<<24|h.MSN&low24)
	}
	if s.Kind == AtomicAck {
		b = be.AppendUint64(b, h.Original)
	}
	if s.Imm || s.Inv {
		b = be.AppendUint32(b, h.Imm)
	}
	return b
}

// headerSizes is by opcode.
var headerSizes = func() (sizes [256]uint8) {
	for op, s := range shapes {
		sizes[op] = uint8(s.headerSize())
	}
	return sizes
}()

// Size returns the length of a packet from its base transport header through its ICRC.
func (o Opcode) Size(payload int) int {
	return int(headerSizes[o]) + payload + Padding(payload) + ICRCSize
}

func (s Shape) headerSize() int {
	size := bthSize
	for _, extension := range [...]struct {
		present bool
		size    int
	}{
		{s.hasRETH(), rethSize}, {s.hasAtomicETH(), atomicETHSize}, {s.hasAETH(), aethSize},
		{s.Kind == AtomicAck, atomicAckETHSize}, {s.Imm || s.Inv, immSize}, {s.hasDETH(), dethSize},
	} {
		if extension.present {
			size += extension.size
		}
	}
	return size
}

// Parse fills h from a packet without its ICRC, and returns a view of the payload.
func (h *Header) Parse(b []byte) (payload []byte, err error) {
	if len(b) < bthSize {
		return nil, ErrShort
	}
	s, pad := Opcode(b[0]).Shape(), int(b[1]>>4&3)
	switch {
	case b[1]&0x0f != 0:
		return nil, ErrVersion
	case len(b) < int(headerSizes[b[0]])+pad:
		return nil, ErrShort
	case len(b)%4 != 0:
		return nil, ErrPadding
	}
	*h = Header{
		Opcode:    Opcode(b[0]),
		Solicited: b[1]&0x80 != 0,
		PKey:      ib.PKey(be.Uint16(b[2:])),
		DestQPN:   ib.QPN(be.Uint32(b[4:]) & low24),
		AckReq:    b[8]&0x80 != 0,
		PSN:       ib.PSN(be.Uint32(b[8:]) & low24),
	}
	b = b[bthSize : len(b)-pad]
	if s.hasDETH() {
		h.QKey, h.SrcQPN, b = ib.QKey(be.Uint32(b)), ib.QPN(be.Uint32(b[4:])&low24), b[dethSize:]
	}
	if s.hasRETH() || s.hasAtomicETH() {
		h.Remote = ib.RemoteAddr{Addr: be.Uint64(b), RKey: ib.RKey(be.Uint32(b[8:]))}
	}
	if s.hasRETH() {
		h.DMALength, b = be.Uint32(b[12:]), b[rethSize:]
	}
	if s.hasAtomicETH() {
		h.Operand, h.Compare, b = be.Uint64(b[12:]), be.Uint64(b[20:]), b[atomicETHSize:]
	}
	if s.hasAETH() {
		h.Syndrome, h.MSN, b = Syndrome(b[0]), be.Uint32(b)&low24, b[aethSize:]
	}
	if s.Kind == AtomicAck {
		h.Original, b = be.Uint64(b), b[atomicAckETHSize:]
	}
	if s.Imm || s.Inv {
		h.Imm, b = be.Uint32(b), b[immSize:]
	}
	return b, nil
}
