package verbs

import (
	"fmt"
	"math"
	"runtime"
	"sync/atomic"

	"github.com/softhca/softhca/internal/memreg"
)

// MR is a memory region (struct ibv_mr). It stays registered until it or its device
// is closed, even if the program drops every reference to it.
type MR struct {
	handle
	current atomic.Pointer[registration]
}

// Bytes returns the region's memory, or nil once the region or its device is closed.
// Memory from AllocMR is gone by then, and an earlier result must not be touched.
func (mr *MR) Bytes() []byte { return mr.current.Load().pin.Bytes() }

// Addr returns the address by which work requests name the region's first byte.
func (mr *MR) Addr() uint64 { return mr.current.Load().addr }

// LKey returns the key for this process's own scatter/gather entries.
func (mr *MR) LKey() LKey { return mr.current.Load().keys.LKey }

// RKey returns the key for peers.
func (mr *MR) RKey() RKey { return mr.current.Load().keys.RKey }

// SGE returns the entry for n bytes at offset off. It does not check them against
// the region: the adapter does. It panics if off or n is negative, or n is 4 GiB or more.
func (mr *MR) SGE(off, n int) SGE {
	if off < 0 || uint64(n) > math.MaxUint32 {
		panic("verbs: MR.SGE: the offset is negative, or the length does not fit 32 bits")
	}
	r := mr.current.Load()
	return SGE{Addr: r.addr + uint64(off), Length: uint32(n), LKey: r.keys.LKey}
}

// Remote returns what a peer needs to reach the region.
func (mr *MR) Remote() RemoteRegion {
	r := mr.current.Load()
	return RemoteRegion{Addr: r.addr, Length: r.length, RKey: r.keys.RKey}
}

// Load64 reads the word at offset off, which must be aligned to 8 bytes in memory.
// It is the legal way to poll on memory: once it shows the final word of an RDMA
// write, the rest of that write is in place. It panics if the region has no such word, or is closed.
// A call that races with Close may return 0.
func (mr *MR) Load64(off int) uint64 {
	word, pin := mr.word(off)
	value := word.Load()
	runtime.KeepAlive(pin)
	raceObserve()
	return value
}

// Store64 writes the word at offset off in one piece, after all earlier stores.
// A peer that reads the new value can then read what they stored. It panics as Load64 does.
func (mr *MR) Store64(off int, value uint64) {
	raceObserve()
	word, pin := mr.word(off)
	word.Swap(value) // under the race detector, a later load could overtake a Store
	runtime.KeepAlive(pin)
}

// word also returns what keeps the word mapped, if the region is closed meanwhile.
func (mr *MR) word(off int) (*atomic.Uint64, *memreg.Pin) {
	pin := mr.current.Load().pin
	word := pin.Word(off)
	if word == nil {
		mr.noWord(off)
	}
	return word, pin
}

func (mr *MR) noWord(off int) {
	if mr.current.Load().pin == noMemory {
		panic(fmt.Sprintf("verbs: the region at %#x is closed, or its device is, so it has no word to load or store", mr.Addr()))
	}
	panic(fmt.Sprintf("verbs: offset %d is not that of an aligned 8-byte word in the region of %d B at %#x",
		off, len(mr.Bytes()), mr.Addr()))
}
