package strict

import (
	"math/rand/v2"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
)

// Sample is how much of each end of a longer buffer is poisoned or summed.
const Sample = 64 << 10

// Junk makes all that a seed decides.
type Junk struct {
	dice            *rand.Rand
	poison, scratch [Sample]byte
}

// NewJunk returns the junk of a seed.
func NewJunk(seed uint64) *Junk {
	j := &Junk{dice: rand.New(rand.NewPCG(seed, 0))}
	j.Fill(j.poison[:])
	return j
}

// Fill fills b with bytes that are not text, 0 or 0xff.
func (j *Junk) Fill(b []byte) {
	for i := range b {
		b[i] = byte(0x81 + j.dice.UintN(0x70))
	}
}

// word has no byte that is 0, so that no field that is cut from it is.
func (j *Junk) word() uint32 { return j.dice.Uint32() | 0x01010101 }

// Spoil fills the fields of a completion that are undefined. hasLID says that it is for a datagram that came over InfiniBand.
func (j *Junk) Spoil(c *ring.Completion, receive, datagram, hasLID bool) {
	failed := c.Status != ib.StatusSuccess
	if failed {
		// It is always of the wrong side, since programs tell receives from sends by that bit.
		if c.Opcode, c.Flags = ib.WCOpcode(j.dice.UintN(2)), uint8(j.word()); !receive {
			c.Opcode |= ib.WCRecv
		}
	}
	if failed || !receive && (c.Opcode < ib.WCRDMARead || c.Opcode > ib.WCFetchAdd) {
		c.ByteLen = j.word() >> 1
	}
	if failed || ib.WCFlags(c.Flags)&(ib.WCWithImm|ib.WCWithInv) == 0 {
		c.Imm = j.word()
	}
	if failed || !receive || !datagram {
		c.SrcQPN, c.SL = ib.QPN(j.word())&ib.MulticastQPN, uint8(j.word()%16)
	}
	if failed || !receive || !hasLID {
		c.SLID = ib.LID(j.word())
	}
}

// Derange shuffles items so that none keeps its place.
func Derange[T any](j *Junk, items []T) {
	for i := len(items) - 1; i > 0; i-- {
		other := j.dice.IntN(i)
		items[i], items[other] = items[other], items[i]
	}
}
