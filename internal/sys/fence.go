package sys

import (
	"runtime"
	"sync/atomic"
)

// The race detector turns an atomic store to memory outside Go's heap into a mere
// release, which a later load can overtake. A swap is a full barrier in every build.

// Store32 stores v after all earlier stores, and before all later atomic loads.
func Store32(p *uint32, v uint32) { atomic.SwapUint32(p, v) }

// Store64 is Store32 for 64 bits.
func Store64(p *uint64, v uint64) { atomic.SwapUint64(p, v) }

// Fence orders earlier release stores before later atomic loads.
func Fence() {
	if runtime.GOARCH != "arm64" { // whose releases and acquires keep their order
		var word uint32
		Store32(&word, 0)
	}
}
