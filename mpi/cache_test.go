//go:build linux

package mpi_test

import (
	"bytes"
	"runtime"
	"testing"
	"unsafe"
	"weak"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/mpi"
)

func TestCacheCountsWholeArrays(t *testing.T) {
	const face, size, limit = 64 * kib, 4 * mib, 16 * mib
	for name, pick := range map[string]func(grid []byte) []byte{
		"the first face":   func(grid []byte) []byte { return grid[:face] },
		"the last face":    func(grid []byte) []byte { return grid[size-face:] },
		"a clipped middle": func(grid []byte) []byte { return grid[mib : mib+face : mib+face] },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 2, &mpi.Config{CacheLimit: limit}, func(c *mpi.Comm) {
				var grids []weak.Pointer[byte]
				for range 12 {
					grid := make([]byte, size)
					grids = append(grids, weak.Make(&grid[0]))
					got(mpi.Sendrecv(c, pick(grid), 1-c.Rank(), 0, grid[2*mib:][:face], 1-c.Rank(), 0))
				}
				runtime.GC()
				runtime.GC()
				alive := 0
				for _, grid := range grids {
					if grid.Value() != nil {
						alive++
					}
				}
				insist(alive == limit/size, "%d grids are kept alive; want %d", alive, limit/size)
			})
		})
	}
}

var packageBuffer [128 * kib]byte

func TestCacheKeepsMemoryThatCannotBeUnmapped(t *testing.T) {
	var trace bytes.Buffer
	play(t, 1, &mpi.Config{Trace: &trace}, func(c *mpi.Comm) {
		win := got(mpi.WinAllocate[byte](c, len(packageBuffer)))
		for range 3 {
			got(mpi.Sendrecv(c, packageBuffer[:], 0, 0, win.Local(), 0, 0))
		}
		sure(win.Free())
	})
	outside(t, func() { insist(tally(&trace, 0, "misses") == 1, "%s", &trace) })
}

func TestNoRegistrationOutlivesTheProgramsMapping(t *testing.T) {
	const size, rounds = 256 * kib, 4
	var trace bytes.Buffer
	play(t, 2, &mpi.Config{Trace: &trace}, func(c *mpi.Comm) {
		const rights, kind = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANON
		buf := got(unix.Mmap(-1, 0, size, rights, kind))
		defer func() { sure(unix.Munmap(buf)) }()
		// A request that is never started again must not lend its registration to other calls.
		defer got(mpi.RecvInit(c, buf, 0, 1)).Free()
		for seed := range rounds {
			got(unix.MmapPtr(-1, 0, unsafe.Pointer(&buf[0]), size, rights, kind|unix.MAP_FIXED))
			if c.Rank() == 0 {
				copy(buf, content(seed, size))
				sure(mpi.Send(c, buf, 1, 0))
			} else {
				got(mpi.Recv(c, buf, 0, 0))
				holds(buf, seed)
			}
		}
		request := got(mpi.AllreduceInit(c, nil, buf, mpi.BOr[byte]()))
		defer request.Free()
		for range rounds {
			sure(request.Start())
			waited(request)
		}
	})
	// Each message registers the buffer anew, and each persistent request once.
	outside(t, func() { insist(tally(&trace, 0, "misses") == rounds+2, "%s", &trace) })
}
