package wire

import (
	"strings"
	"unicode"

	"github.com/softhca/softhca/ib"
)

// The standard leaves opcodes from 0xc0 to manufacturers. These pass only between daemons.
const (
	// OpcodeWhyDropped carries a Notice of a packet that was dropped.
	OpcodeWhyDropped Opcode = 0xc0 + iota
	// OpcodeWhyRefused carries a Notice of the NAK that follows it.
	OpcodeWhyRefused
	// OpcodeProbe asks for an OpcodeEcho with the same PSN and payload.
	OpcodeProbe
	OpcodeEcho
	// OpcodeReturn answers a probe as well, at the port that it came from. A firewall that
	// stops the echo still lets this pass, as a reply.
	OpcodeReturn
)

// OpcodeCongestion is the notification that adapters send when a switch has marked a packet.
const OpcodeCongestion Opcode = 0x81

// Notice tells the sender of a packet what became of it.
type Notice struct {
	Opcode  Opcode
	DestQPN ib.QPN
	Why     string
}

// maxNotice fits the smallest MTU.
const maxNotice = 256

// Append adds n to b as a packet's payload.
func (n *Notice) Append(b []byte) []byte {
	b = be.AppendUint32(b, uint32(n.Opcode)<<24|uint32(n.DestQPN)&low24)
	return append(b, n.Why[:min(len(n.Why), maxNotice-4)]...)
}

// Parse reads a payload, and reports whether it is a notice. Only printable text is kept.
func (n *Notice) Parse(b []byte) bool {
	if len(b) <= 4 || len(b) > maxNotice {
		return false
	}
	n.Opcode, n.DestQPN = Opcode(b[0]), ib.QPN(be.Uint32(b)&low24)
	n.Why = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, string(b[4:]))
	return true
}
