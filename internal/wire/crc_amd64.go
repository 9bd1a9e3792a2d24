package wire

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// hash/crc32 multiplies 128 bits at a time unless there is AVX-512, and was then a fifth of a stream's time.
var foldsWide = cpu.X86.HasAVX2 && !cpu.X86.HasAVX512 && hasVPCLMULQDQ()

// foldFactors move the two halves of a 128-bit lane foldSize bytes on.
var foldFactors = [2]uint64{power(8*foldSize+32) << 1, power(8*foldSize-32) << 1}

// power returns x^n.
func power(n int) uint64 {
	const x = one >> 1
	product := uint32(one)
	for range n {
		product = multiply(product, x)
	}
	return uint64(product)
}

// checksum is the CRC-32 of head and then data. head has 4 to foldSize bytes.
func (c *ICRC) checksum(head, data []byte) uint32 {
	whole := len(data) &^ (foldSize - 1)
	if !foldsWide || whole < 4*foldSize {
		return crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, data)
	}
	// Zeros leave an empty register empty, and inverting four bytes stands for its usual start.
	c.folded = [foldSize]byte{}
	start := c.folded[foldSize-len(head):]
	copy(start, head)
	be.PutUint32(start, ^be.Uint32(head))
	fold(&c.folded, data[:whole], &foldFactors)
	return crc32.Update(crc32.Update(^uint32(0), crc32.IEEETable, c.folded[:]), crc32.IEEETable, data[whole:])
}

// fold replaces folded with bytes that have the same effect on the register as it and then data.
//
//go:noescape
func fold(folded *[foldSize]byte, data []byte, factors *[2]uint64)

func hasVPCLMULQDQ() bool
