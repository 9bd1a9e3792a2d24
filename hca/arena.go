package hca

import (
	"cmp"
	"os"
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// extent is a range of whole pages in an arena.
type extent struct{ offset, length uint64 }

func (e extent) end() uint64 { return e.offset + e.length }

// arena hands out the room for a client's queues.
type arena struct {
	ring.Arena
	file   sys.FD
	free   []extent // in order, and never adjacent
	guests uint64   // bytes that peers' completion rings take
	leases leases
}

func mapArena(file sys.FD) (*arena, error) {
	mapped, err := file.Map(0, ring.ArenaSize)
	if err != nil {
		return nil, err
	}
	free := []extent{{ring.QueuesOffset, ring.ArenaSize - ring.QueuesOffset}}
	return &arena{Arena: mapped, file: file, free: free, leases: leases{byPID: map[int]*lease{}}}, nil
}

// take returns zeroed room, which costs memory only where it is touched.
func (a *arena) take(size uint64) (extent, error) {
	page := uint64(os.Getpagesize())
	size = (size + page - 1) / page * page
	i := slices.IndexFunc(a.free, func(e extent) bool { return e.length >= size })
	if i < 0 {
		return extent{}, errs.New(syscall.ENOMEM,
			"there is no room for %d B more in the 1 GiB that holds a client's queues; use fewer or shallower queues", size)
	}
	taken := extent{a.free[i].offset, size}
	if a.free[i] = (extent{taken.end(), a.free[i].length - size}); a.free[i].length == 0 {
		a.free = slices.Delete(a.free, i, i+1)
	}
	return taken, nil
}

func (a *arena) zero(e extent) {
	if a.file.Discard(e.offset, e.length) != nil {
		clear(a.Arena[e.offset:e.end()])
	}
}

func (a *arena) give(e extent) {
	a.zero(e)
	first, _ := slices.BinarySearchFunc(a.free, e, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
	last := first
	if last < len(a.free) && a.free[last].offset == e.end() {
		e.length += a.free[last].length
		last++
	}
	if first > 0 && a.free[first-1].end() == e.offset {
		first--
		e = extent{a.free[first].offset, a.free[first].length + e.length}
	}
	a.free = slices.Replace(a.free, first, last, e)
}
