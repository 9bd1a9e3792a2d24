package memreg

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// maxWatchedRuns bounds the separate runs of pages that a Watch follows. Each splits a mapping of its process
// in three, and Go's runtime crashes if the process reaches the kernel's limit, which is usually 65,530.
const maxWatchedRuns = 8192

// Watch follows the pinned pages of a process whose system calls nothing can intercept: a Go program's, outside its heap.
//
// A userfaultfd of that process reports each call that unmaps, discards or moves watched pages, and holds the caller
// until the daemon has read the report. So no request that comes after the call can reach the old addresses.
// The caller serialises all calls.
type Watch struct {
	fd    sys.FD
	guard *Guard // nil if the process is trusted not to block the daemon
	homes homeIndex
	// edges counts the MRs over each address: an edge's count holds from its address to the next edge's.
	edges []edge
	runs  int
}

type edge struct {
	addr  uint64
	count int
}

// NewWatch takes over a userfaultfd that a client has passed.
func NewWatch(fd sys.FD, guard *Guard) (*Watch, error) {
	w := &Watch{fd: fd, guard: guard}
	if !fd.IsUserfaultfd() {
		w.Close()
		return nil, errs.Invalid("the descriptor that was passed is not a userfaultfd")
	}
	return w, nil
}

// FD is readable while a call waits for Update.
func (w *Watch) FD() sys.FD { return w.fd }

// Close lets all waiting calls go on. It returns at once, although closing takes a lock of the process's.
func (w *Watch) Close() { go w.fd.Close() }

// call makes a system call that takes a lock of the process's.
func (w *Watch) call(do func() error) error {
	if w.guard == nil {
		return do()
	}
	result := make(chan error, 1)
	if err := w.guard.Do(func() { result <- do() }); err != nil {
		return err
	}
	return <-result
}

// Settled reports whether Update has seen every call that has taken effect. If it has not, a new MR might be at
// addresses that an unread report says are unmapped.
func (w *Watch) Settled() bool {
	return !errors.Is(w.call(func() error {
		if w.fd.MappingsAreChanging() {
			return syscall.EAGAIN
		}
		return nil
	}), syscall.EAGAIN)
}

// Follow starts to watch the pages of a new MR, which its program has at home. held is the slot of the registry's
// PinRing that holds them, plus 1.
func (w *Watch) Follow(p *Pages, home uint64, held uint32) error {
	if (home-p.region.Backing)%uint64(os.Getpagesize()) != 0 {
		return errs.Invalid("%#x and %#x cannot be addresses of the same byte", home, p.region.Backing)
	}
	p.shift = home - p.region.Backing
	if p.registry.pinRing != nil {
		p.held = held
	}
	start, end := pageRange(home, p.region.Length)
	if w.runs >= maxWatchedRuns && w.count(start-1)+w.count(start)+w.count(end) == 0 {
		return errs.New(syscall.ENOMEM, "the process has regions in over %d separate places outside the Go heap", maxWatchedRuns)
	}
	if err := w.call(func() error { return w.fd.WatchRange(start, end-start) }); err != nil {
		return err
	}
	p.watch, p.atHome = w, end-start
	w.homes.file(p, start, end)
	w.cover(start, end, 1)
	return nil
}

func (w *Watch) remove(p *Pages) {
	w.homes.file(p, 0, 0)
	for _, e := range p.homes() {
		w.cover(e.home, e.home+e.end-e.start, -1)
	}
}

func (w *Watch) search(addr uint64) (int, bool) {
	return slices.BinarySearchFunc(w.edges, addr, func(e edge, addr uint64) int { return cmp.Compare(e.addr, addr) })
}

// count returns the number of MRs over an address.
func (w *Watch) count(addr uint64) int {
	i, found := w.search(addr)
	switch {
	case found:
		return w.edges[i].count
	case i == 0:
		return 0
	}
	return w.edges[i-1].count
}

// cover adds to the counts of a range, and stops watching what no MR covers any more.
func (w *Watch) cover(start, end uint64, more int) {
	for _, addr := range []uint64{start, end} {
		if i, found := w.search(addr); !found {
			w.edges = slices.Insert(w.edges, i, edge{addr, w.count(addr)})
		}
	}
	first, _ := w.search(start)
	last, _ := w.search(end)
	w.runs -= w.runsStarting(first, last)
	for i := first; i < last; i++ {
		w.edges[i].count += more
		if from, to := w.edges[i].addr, w.edges[i+1].addr; w.edges[i].count == 0 {
			_ = w.call(func() error { return w.fd.UnwatchRange(from, to-from) }) // it may be unmapped by now
		}
	}
	w.runs += w.runsStarting(first, last)
	for _, i := range []int{last, first} {
		if w.edges[i].count == w.count(w.edges[i].addr-1) {
			w.edges = slices.Delete(w.edges, i, i+1)
		}
	}
}

// runsStarting counts the runs of watched pages that start at the edges from first to last.
func (w *Watch) runsStarting(first, last int) (runs int) {
	for i := first; i <= last; i++ {
		if w.edges[i].count > 0 && (i == 0 || w.edges[i-1].count == 0) {
			runs++
		}
	}
	return runs
}

// Update reads the report of one call, which lets that call return. No poster may be at work on the process's memory.
// After an error the Watch is of no further use.
func (w *Watch) Update() error {
	changes := make(chan sys.MappingChange, 1)
	err := w.call(func() error {
		change, err := w.fd.NextMappingChange()
		changes <- change
		return err
	})
	if err != nil {
		return err
	}
	change := <-changes
	var left, entered []extent
	for _, p := range w.homes.near(change.Start, change.End) {
		for _, e := range p.homesIn(change.Start, change.End) {
			from, to := max(e.home, change.Start), min(e.home+e.end-e.start, change.End)
			if from >= to || change.Kind == sys.Discarded && p.shift != 0 {
				continue // discarding shared pages only drops them from one mapping
			}
			p.change(e.start+from-e.home, e.start+to-e.home, func(e *extent, _ uint64) {
				left = append(left, *e)
				p.follow(e, change)
				if e.home != 0 {
					entered = append(entered, *e)
				}
			})
		}
		w.homes.refile(p)
	}
	for _, e := range entered {
		w.cover(e.home, e.home+e.end-e.start, 1)
	}
	for _, e := range left {
		w.cover(e.home, e.home+e.end-e.start, -1)
	}
	return nil
}

// follow applies a call to an extent that lies within its range.
func (p *Pages) follow(e *extent, change sys.MappingChange) {
	switch change.Kind {
	case sys.Moved:
		e.home += change.To - change.Start
		p.moved = true
	case sys.Discarded:
		e.home = 0
		p.markTaken(e, "madvise")
	case sys.Unmapped:
		e.home = 0
		p.markTaken(e, "munmap, or another call that unmaps")
	}
	if e.home == 0 {
		p.atHome -= e.end - e.start
	}
	if p.shift == 0 { // else the daemon has a mapping of its own
		e.at = e.home
	}
}
