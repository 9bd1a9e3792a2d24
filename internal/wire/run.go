package wire

// A run is consecutive packets of one message. Its header has the opcode of one
// packet that began and ended where the run does.

// Cut sets part to the header of packet i in h's run of count packets.
func (h *Header) Cut(part *Header, i, count uint64) {
	*part = *h
	s, final := h.Opcode.Shape(), i == count-1
	if count == 1 {
		return
	}
	s.First, s.Last, s.Imm, s.Inv = s.First && i == 0, s.Last && final, s.Imm && final, s.Inv && final
	part.Opcode, part.PSN = s.Opcode(), h.PSN.Add(i)
	part.AckReq, part.Solicited = h.AckReq && final, h.Solicited && final
}

// Join adds a packet to h's run of count packets, and reports whether it continues that.
func (h *Header) Join(count uint64, next *Header) bool {
	s, n := h.Opcode.Shape(), next.Opcode.Shape()
	// A write takes its receive only with its last packet, so that must be able to fail alone.
	if s.Kind == Reserved || s.Last || n.First || n.Kind != s.Kind || n.Transport != s.Transport || n.Kind == Write && n.Imm ||
		next.DestQPN != h.DestQPN || next.PKey != h.PKey || next.PSN != h.PSN.Add(count) {
		return false
	}
	n.First = s.First
	h.Opcode, h.Imm, h.Solicited, h.AckReq = n.Opcode(), next.Imm, next.Solicited, h.AckReq || next.AckReq
	return true
}
