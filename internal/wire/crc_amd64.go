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

// updateCRC is crc32.Update for the IEEE polynomial.
func (c *ICRC) updateCRC(crc uint32, data []byte) uint32 {
	if whole := len(data) &^ (foldSize - 1); foldsWide && whole >= 4*foldSize {
		fold(&c.folded, ^crc, data[:whole], &foldFactors)
		crc, data = crc32.Update(^uint32(0), crc32.IEEETable, c.folded[:]), data[whole:]
	}
	return crc32.Update(crc, crc32.IEEETable, data)
}

// fold finds bytes that take an empty register to where data takes this one.
//
//go:noescape
func fold(folded *[foldSize]byte, register uint32, data []byte, factors *[2]uint64)

func hasVPCLMULQDQ() bool
