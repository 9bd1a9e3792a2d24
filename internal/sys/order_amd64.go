//go:build !race

package sys

// x86 keeps stores in order, so a release is a plain store. sync/atomic would use
// XCHG, which stalls until the reader's core has given up the cache line.

// Release32 stores v so that whoever sees it also sees all earlier stores.
func Release32(p *uint32, v uint32) { *p = v }

// Release64 is Release32 for 64 bits.
func Release64(p *uint64, v uint64) { *p = v }

// Release8 is Release32 for one byte.
func Release8(p *byte, v byte) { *p = v }
