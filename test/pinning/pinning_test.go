//go:build linux

package pinning

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

var kinds = map[string]int{"private": unix.MAP_PRIVATE, "shared": unix.MAP_SHARED}

func onEachKind(t *testing.T, test func(w *world, flags int)) {
	needWatch(t)
	for kind, flags := range kinds {
		t.Run(kind, func(t *testing.T) { onBothLanes(t, func(w *world) { test(w, flags) }) })
	}
}

func TestPagesThatAreMappedOverAreSetAside(t *testing.T) {
	onEachKind(t, func(w *world, flags int) {
		b := w.mapAt(nil, 3*page, flags, old)
		mr := w.register(b[8:])
		w.wantPages(mr, 0) // so that posters know the region
		middle := w.mapAt(b[page:], page, unix.MAP_PRIVATE, later)
		w.wantPages(mr, page-8-sample/2)
		w.wantPages(mr, page+sample)
		rig.Check(w, w.try(w.peer, verbs.OpFetchAdd, w.peer.MR.SGE(0, 8), mr.Remote().At(uint64(page+4*sample))))
		w.want("what an atomic fetched", w.peer.MR.Bytes()[:8], old)
		w.want("the later mapping", middle, later)
		w.want("the page that was left", b[page-sample/2:page], peers)
		w.wantExplained("munmap")

		// A new region at the same address has the new pages.
		copy(middle, b[2*page:])
		w.wantPages(w.register(middle), 0)
		w.want("the later mapping, written through its own region", middle[:sample], peers)
		w.wantExplained("munmap")
	})
}

func TestPagesThatAreUnmappedAreSetAside(t *testing.T) {
	onEachKind(t, func(w *world, flags int) {
		b, err := unix.Mmap(-1, 0, 2*page, readWrite, flags|unix.MAP_ANONYMOUS)
		rig.Check(w, err)
		copy(b, w.mapAt(nil, len(b), flags, old))
		first, second := w.register(b), w.register(b[page:])
		rig.Check(w, unix.Munmap(b))
		w.wantPages(first, page)
		rig.Check(w, first.Close())
		w.wantPages(second, sample)
		w.wantExplained("munmap", "munmap")
	})
}

func TestDiscardedPagesAreSetAsideUnlessShared(t *testing.T) {
	onEachKind(t, func(w *world, flags int) {
		b := w.mapAt(nil, page, flags, old)
		mr := w.register(b)
		rig.Check(w, unix.Madvise(b, unix.MADV_DONTNEED))
		w.wantPages(mr, 0)
		if flags == unix.MAP_SHARED {
			w.want("the mapping", b[:sample], peers)
			w.wantExplained()
		} else {
			w.want("the mapping", b, 0)
			w.wantExplained("madvise")
		}
	})
}

func TestPagesMoveWithMremap(t *testing.T) {
	onEachKind(t, func(w *world, flags int) {
		b, moved := w.mapAt(nil, 2*page, flags, old), w.mapAt(nil, 2*page, unix.MAP_PRIVATE, 0)
		mr := w.register(b)
		_, err := unix.MremapPtr(start(b), uintptr(len(b)), start(moved), uintptr(len(b)), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED)
		rig.Check(w, err)
		w.wantPages(mr, page)
		w.want("the moved mapping", moved[page:][:sample], peers)
		w.wantExplained()

		w.mapAt(moved, len(moved), unix.MAP_PRIVATE, later)
		w.wantPages(mr, 0)
		w.want("what was mapped over the moved mapping", moved, later)
		w.wantExplained("munmap")
	})
}

// Only writable pages can be held, so the contents of others go with their mapping.
func TestPagesThatCouldNotBeKeptAreNeverMadeUp(t *testing.T) {
	needWatch(t)
	w := newWorld(t, nil)
	b := w.mapAt(nil, page, unix.MAP_PRIVATE, old)
	rig.Check(t, unix.Mprotect(b, unix.PROT_READ))
	mr, err := w.owner.PD.RegMR(b, verbs.MRAttr{})
	rig.Check(t, err)
	defer func() { rig.Check(t, mr.Close()) }()
	w.mapAt(b, page, unix.MAP_PRIVATE, later)
	err = w.try(w.owner, verbs.OpRDMAWrite, mr.SGE(0, sample), w.peer.MR.Remote().At(0))
	if err == nil || !strings.Contains(err.Error(), "no way to keep their contents") {
		t.Errorf("a write from those pages gives %v", err)
	}
}

func TestDevicesOfOneProcessShareTheWatch(t *testing.T) {
	needWatch(t)
	w := newWorld(t, nil)
	other := &world{T: t, fabric: w.fabric}
	other.peer, other.owner = w.fabric.Pair(nil)
	b := w.mapAt(nil, page, unix.MAP_PRIVATE, old)
	first, second := w.register(b), other.register(b)
	rig.Check(t, first.Close())
	w.mapAt(b, page, unix.MAP_PRIVATE, later)
	other.wantPages(second, 0)
	w.want("the later mapping", b, later)
}

func TestStaleRegistrationIsAFinding(t *testing.T) {
	needWatch(t)
	w := newWorld(t, &hca.Config{Strict: true})
	b := w.mapAt(nil, page, unix.MAP_PRIVATE, old)
	mr := w.register(b)
	w.mapAt(b, page, unix.MAP_PRIVATE, later)
	w.wantPages(mr, 0)
	w.want("the later mapping", b, later)
	if found := w.fabric.TakeFindings(); len(found) != 1 || found[0].Kind != "stale-registration" {
		t.Errorf("the findings are %v", found)
	}
}

// The same addresses come round again and again, while other goroutines' reports are still unread.
func TestRegionsAreNotTakenForEarlierOnesAtTheirAddress(t *testing.T) {
	needWatch(t)
	fabric := newWorld(t, nil).fabric
	for range 3 {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			w := &world{T: t, fabric: fabric}
			w.peer, w.owner = fabric.Pair(nil)
			for range 100 {
				b := w.mapAt(nil, page, unix.MAP_PRIVATE, old)
				mr := w.register(b)
				w.wantPages(mr, 0)
				w.want("the mapping", b[:sample], peers)
				rig.Check(t, unix.MunmapPtr(start(b), uintptr(page)))
				rig.Check(t, mr.Close())
			}
		})
	}
}

func TestPagesAreSetAsideOneAtATime(t *testing.T) {
	onEachKind(t, func(w *world, flags int) {
		b := w.mapAt(nil, 5*page, flags, old)
		mr := w.register(b)
		for _, i := range []int{2, 4, 0, 3, 1} {
			taken := w.mapAt(b[i*page:], page, unix.MAP_PRIVATE, later)
			w.wantPages(mr, i*page)
			w.want("the later mapping", taken, later)
		}
	})
}
