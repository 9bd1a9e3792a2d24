//go:build !amd64 || race

package sys

import "sync/atomic"

// Release32 stores v so that whoever sees it also sees all earlier stores.
func Release32(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// Release64 is Release32 for 64 bits.
func Release64(p *uint64, v uint64) { atomic.StoreUint64(p, v) }

// Release8 is Release32 for one byte.
func Release8(p *byte, v byte) {
	// There is no atomic byte, but a store and a load in sequence are a full barrier.
	var word uint32
	atomic.StoreUint32(&word, 0)
	atomic.LoadUint32(&word)
	*p = v
}
