// Package ring is the layout of the memory that a client shares with the daemon,
// and with its peers on the direct lane: work queues, completion queues and the
// doorbell.
//
// Each client has one memory file. Its first ArenaSize bytes are the arena:
//
//	0               the doorbell
//	KeyTableOffset  the table of regions, which package memreg lays out
//	QueuesOffset    queue pairs and completion queues, placed by the daemon
//
// The memory of allocated regions follows the arena.
//
// Positions in a ring count up for ever. A slot is published by storing its
// position plus one in its stamp, last, so a writer that stops at any instruction
// leaves nothing half visible. Geometry never lives in shared memory, and every
// index is masked, so garbage there cannot lead a reader outside its ring.
package ring

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/internal/sys"
)

// The parts of an arena. Offsets suit pages of up to 64 KiB.
const (
	ArenaSize      = 1 << 30
	KeyTableOffset = 1 << 16
	KeyTableSize   = 1 << 24
	QueuesOffset   = KeyTableOffset + KeyTableSize
)

// line separates words that different cores write. Processors fetch 64-byte
// lines in pairs.
const line = 128

// Arena is a mapping of a client's arena.
type Arena []byte

func view[T any](a Arena, offset uint64, count uint64) []T {
	var item T
	bytes := a[offset : offset+count*uint64(unsafe.Sizeof(item))]
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), count)
}

func at[T any](a Arena, offset uint64) *T { return &view[T](a, offset, 1)[0] }

// slotsFor returns the size of a ring that holds depth entries.
func slotsFor(depth uint32) uint64 { return 1 << bits.Len32(max(depth, 1)-1) }

// KeyTable returns the bytes of the table of regions.
func (a Arena) KeyTable() []byte { return a[KeyTableOffset:QueuesOffset] }

// Doorbell returns the arena's doorbell.
func (a Arena) Doorbell() *Doorbell { return at[Doorbell](a, 0) }

// MaxQPs is the number of queue pairs that a doorbell can tell apart.
const MaxQPs = 64 * wordsPerGroup * 64

const wordsPerGroup = 4

// Doorbell tells the daemon which of a client's queue pairs have new work.
type Doorbell struct {
	asleep uint64
	groups uint64 // a bit for each group of words that has a bit set
	words  [MaxQPs / 64]uint64
}

// Ring marks a queue pair, and reports whether the caller must wake the daemon.
func (d *Doorbell) Ring(slot uint32) (wake bool) {
	atomic.OrUint64(&d.words[slot/64], 1<<(slot%64))
	atomic.OrUint64(&d.groups, 1<<(slot/64/wordsPerGroup))
	return atomic.LoadUint64(&d.asleep) != 0 && atomic.SwapUint64(&d.asleep, 0) != 0
}

// Rung reports whether any queue pair is marked.
func (d *Doorbell) Rung() bool { return atomic.LoadUint64(&d.groups) != 0 }

// Collect clears the marks, and appends their slots to marked.
func (d *Doorbell) Collect(marked []uint32) []uint32 {
	for groups := atomic.SwapUint64(&d.groups, 0); groups != 0; groups &= groups - 1 {
		first := bits.TrailingZeros64(groups) * wordsPerGroup
		for i := first; i < first+wordsPerGroup; i++ {
			for word := atomic.SwapUint64(&d.words[i], 0); word != 0; word &= word - 1 {
				marked = append(marked, uint32(i*64+bits.TrailingZeros64(word)))
			}
		}
	}
	return marked
}

// SetAsleep says whether the next Ring must wake the daemon, which checks Rung
// once more before it sleeps.
func (d *Doorbell) SetAsleep(asleep bool) {
	var word uint64
	if asleep {
		word = 1
	}
	sys.Store64(&d.asleep, word)
}
