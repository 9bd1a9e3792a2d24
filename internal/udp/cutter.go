package udp

import (
	"slices"

	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/wire"
)

// Run is consecutive packets of one message.
type Run struct {
	Header  *wire.Header
	Count   uint64
	Length  uint64 // of the payload
	MTU     uint64 // what each packet but the last holds
	Payload []memreg.Span
}

// Single returns the run of one packet.
func Single(h *wire.Header, payload []byte) *Run {
	return &Run{Header: h, Count: 1, Length: uint64(len(payload)), MTU: uint64(len(payload)), Payload: []memreg.Span{memreg.Bytes(payload)}}
}

// Cutter turns runs into packets. It holds only scratch space.
type Cutter struct {
	part    wire.Header
	holes   []memreg.Span
	packets [][]byte
}

// Size returns at least the bytes that r's packets take.
func (r *Run) Size() int { return int(r.Length) + int(r.Count)*(wire.MaxPacket-4096+16) }

// Cut appends r's packets to b, and returns a view of each, with its ICRC still to seal.
// It copies the payload, which its owner may change before the packets have left.
func (c *Cutter) Cut(b []byte, r *Run) (_ []byte, packets [][]byte, err error) {
	b = slices.Grow(b, r.Size())
	c.holes, c.packets = c.holes[:0], c.packets[:0]
	start, left := len(b), r.Length
	for i := range r.Count {
		begin, size := len(b), int(min(left, r.MTU))
		r.Header.Cut(&c.part, i, r.Count)
		if b = c.part.AppendHeaders(b, size); size > 0 {
			c.holes = append(c.holes, memreg.Bytes(b[len(b):len(b)+size]))
		}
		var trailer [3 + wire.ICRCSize]byte
		b = append(b[:len(b)+size], trailer[:wire.Padding(size)+wire.ICRCSize]...)
		c.packets, left = append(c.packets, b[begin:]), left-uint64(size)
	}
	if err := memreg.Copy(c.holes, r.Payload); err != nil {
		return b[:start], nil, err
	}
	return b, c.packets, nil
}
