package steer

import (
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
)

const (
	// Queue pairs share slots by the low bits of their numbers. They are numbered in turn, so few collide.
	knownSlots  = 1 << 16
	noticeSlots = 1 << 10
)

// board is the one value of a map, which both the programs and the daemon address as
// memory. So telling the kernel of a queue pair is a store, and cannot fail.
type board struct {
	tallies     [udp.SourcePorts]tally // by worker
	passUnknown uint64
	noticed     [noticeSlots]uint64 // when a daemon's packet for an unknown queue pair last passed
	known       [knownSlots]uint16  // how many queue pairs; at most 256 numbers have the same slot
}

// tally fills a cache line.
type tally struct {
	steered, runts, unknownQPs, notAllowed uint64 // packets
	discards                               uint64 // datagrams or batches
	_                                      [3]uint64
}

// Where the programs find each field.
const (
	tallySize     = int(unsafe.Sizeof(tally{}))
	steeredAt     = int16(unsafe.Offsetof(tally{}.steered))
	runtsAt       = int16(unsafe.Offsetof(tally{}.runts))
	unknownQPsAt  = int16(unsafe.Offsetof(tally{}.unknownQPs))
	notAllowedAt  = int16(unsafe.Offsetof(tally{}.notAllowed))
	discardsAt    = int16(unsafe.Offsetof(tally{}.discards))
	talliesAt     = int(unsafe.Offsetof(board{}.tallies))
	passUnknownAt = int(unsafe.Offsetof(board{}.passUnknown))
	noticedAt     = int(unsafe.Offsetof(board{}.noticed))
	knownAt       = int(unsafe.Offsetof(board{}.known))
	boardSize     = unsafe.Sizeof(board{})
)

func newBoardMap() (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{
		Name: "softhca_board", Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: uint32(boardSize), MaxEntries: 1,
	})
}

// steering is the daemon's view of a board.
type steering struct {
	*board
	memory  []byte
	workers int
}

func mapBoard(m *ebpf.Map, workers int) (*steering, error) {
	memory, err := sys.FD(m.FD()).Map(0, uint64(boardSize))
	if err != nil {
		return nil, err
	}
	return &steering{(*board)(unsafe.Pointer(unsafe.SliceData(memory))), memory, workers}, nil
}

func (s *steering) SetKnown(num ib.QPN, known bool) {
	if known {
		s.known[num%knownSlots]++
	} else {
		s.known[num%knownSlots]--
	}
}

func (s *steering) PassUnknown(pass bool) {
	var flag uint64
	if pass {
		flag = 1
	}
	sys.Store64(&s.passUnknown, flag)
}

func (s *steering) Counts() (counts udp.SteeringCounts) {
	for i := range s.workers {
		t := &s.tallies[i]
		counts.Steered = append(counts.Steered, atomic.LoadUint64(&t.steered))
		counts.Runts += atomic.LoadUint64(&t.runts)
		counts.UnknownQPs += atomic.LoadUint64(&t.unknownQPs)
		counts.NotAllowed += atomic.LoadUint64(&t.notAllowed)
		counts.Discards += atomic.LoadUint64(&t.discards)
	}
	return counts
}

func (s *steering) Close() { sys.Unmap(s.memory) }
