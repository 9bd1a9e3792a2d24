package memreg

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
)

// maxExtents bounds the runs of pages that one owner's MRs may be split into. An MR that would pass it loses its pages.
const maxExtents = 1 << 20

// Pages is the daemon's record of where the pages of one pinned MR in private memory are.
//
// An adapter holds physical pages, and the daemon has only addresses. So whoever sees the pages being moved or unmapped
// reports that here: the C library, or a [Watch]. Pages are named by their backing, the address that they had at registration.
type Pages struct {
	registry *Registry
	lkey     ib.LKey
	region   Region
	// extents covers the MR's pages in order. It is nil while they are all at their backing.
	extents []extent
	// unexplained is set from when pages are first taken until a request first uses one.
	unexplained, explained bool

	// These are for memory that a Watch follows.
	watch  *Watch
	shift  uint64 // from a backing to the address at which the program has that page
	held   uint32 // the slot of the registry's PinRing that holds the pages, plus 1
	cell   cell
	atHome uint64 // how many bytes of its pages the program has
	moved  bool   // by mremap
}

// extent is a run of an MR's pages that lie together.
type extent struct {
	start, end uint64 // as backings
	at         uint64 // the owner's address of the first page, or 0 if it has none any more
	expected   uint64 // where the owner is about to move them, or 0
	home       uint64 // where the program has them, or 0 if it does not; only a Watch needs this
	takenBy    string // the call that took them from the program, if one has
}

func pageRange(addr, length uint64) (start, end uint64) {
	page := uint64(os.Getpagesize())
	return addr / page * page, (addr + length + page - 1) / page * page
}

// endsInLastPage reports whether the end of the region's pages is too large for an address.
func (r Region) endsInLastPage() bool {
	_, end := pageRange(r.Backing, r.Length)
	return !r.implicit() && end < r.Backing+r.Length
}

func (p *Pages) whole() extent {
	start, end := pageRange(p.region.Backing, p.region.Length)
	return extent{start: start, end: end, at: start, home: start + p.shift}
}

// index returns that of the extent which holds a backing, or the number of extents if that is their end.
func (p *Pages) index(backing uint64) int {
	return sort.Search(len(p.extents), func(i int) bool { return p.extents[i].end > backing })
}

func (p *Pages) setExtents(extents []extent) {
	p.registry.extents += len(extents) - len(p.extents)
	p.extents = extents
}

// splitAt makes an extent start at a backing, and returns its index.
func (p *Pages) splitAt(backing uint64) int {
	i := p.index(backing)
	if i == len(p.extents) || p.extents[i].start == backing {
		return i
	}
	high := p.extents[i]
	for _, addr := range []*uint64{&high.at, &high.expected, &high.home} {
		if *addr != 0 {
			*addr += backing - high.start
		}
	}
	high.start, p.extents[i].end = backing, backing
	p.setExtents(slices.Insert(p.extents, i+1, high))
	return i + 1
}

// change calls update for the extents that are exactly the pages from start to end. Posters on the direct lane
// know only backings, so the daemon executes all requests on the MR from then on.
func (p *Pages) change(start, end uint64, update func(e *extent, offset uint64)) {
	if p.extents == nil {
		p.registry.hideFromPosters(p.lkey)
		p.setExtents([]extent{p.whole()})
	}
	if p.registry.extents+2 > maxExtents {
		all := p.whole()
		p.setExtents([]extent{{start: all.start, end: all.end}})
		return
	}
	first := p.splitAt(start)
	for i := range p.splitAt(end) - first {
		e := &p.extents[first+i]
		update(e, e.start-start)
	}
}

func (p *Pages) markTaken(e *extent, by string) {
	if by != "" && e.takenBy == "" {
		e.takenBy, p.unexplained = by, !p.explained
	}
}

// Move is some of an MR's pages, and the address in their owner to which they go.
type Move struct {
	Start, Length, To uint64
	// TakenBy is the call that takes the pages from the program. It is empty if the program keeps them.
	TakenBy string
}

func (p *Pages) apply(m Move, update func(e *extent, to uint64)) error {
	all := p.whole()
	if !within(m.Start, m.Length, all.start, all.end-all.start) || (m.Start|m.Length)%uint64(os.Getpagesize()) != 0 {
		return errs.Invalid("%d B at %#x are not whole pages of the region", m.Length, m.Start)
	}
	p.change(m.Start, m.Start+m.Length, func(e *extent, offset uint64) {
		e.expected = 0
		update(e, m.To+offset)
		p.markTaken(e, m.TakenBy)
	})
	return nil
}

// Expect announces a move that the owner will make at some moment before it calls Arrive or Stay.
// Until that moment, every access to the destination must fail.
func (p *Pages) Expect(m Move) error {
	return p.apply(m, func(e *extent, to uint64) { e.expected = to })
}

// Arrive records a move that the owner has made.
func (p *Pages) Arrive(m Move) error { return p.apply(m, func(e *extent, to uint64) { e.at = to }) }

// Stay leaves pages where they are.
func (p *Pages) Stay(m Move) error { return p.apply(m, func(*extent, uint64) {}) }

// Lose records that pages could not be kept.
func (p *Pages) Lose(m Move) error { return p.apply(m, func(e *extent, _ uint64) { e.at = 0 }) }

// CopyTo moves pages that the owner cannot move. No request falls between the copy and the change of address.
func (p *Pages) CopyTo(m Move) error {
	if m.Length > maxStep {
		return errs.Invalid("a copy of %d B is over the limit of %d B", m.Length, maxStep)
	}
	process := p.registry.space.process
	return p.apply(m, func(e *extent, to uint64) {
		buffer := bounceBuffers.Get().(*[bounceSize + 8]byte)
		defer bounceBuffers.Put(buffer)
		for done := uint64(0); e.at != 0 && done < e.end-e.start; done += bounceSize {
			b := buffer[:min(e.end-e.start-done, bounceSize)]
			if process.force(e.at+done, b, nil, false) != nil || process.force(to+done, b, nil, true) != nil {
				e.at = 0
			}
		}
		if e.at != 0 {
			e.at = to
		}
	})
}

// copy is Process.copy for the pages at a backing, wherever they are.
func (p *Pages) copy(process *Process, backing uint64, body, tail []byte, write bool) error {
	if p.extents == nil {
		err := process.force(backing, body, tail, write)
		if err == nil || p.held == 0 || !errors.Is(err, syscall.EIO) {
			return err
		}
		// The process is there, but its pages have been unmapped and the Watch has yet to hear of it.
		if err := p.copyHeld(backing, body, write); err != nil {
			return err
		}
		return p.copyHeld(backing+uint64(len(body)), tail, write)
	}
	process.flush()
	if err := p.copyExtents(process, backing, body, write); err != nil {
		return err
	}
	return p.copyExtents(process, backing+uint64(len(body)), tail, write)
}

func (p *Pages) copyExtents(process *Process, backing uint64, b []byte, write bool) error {
	for i := p.index(backing); len(b) > 0; i++ {
		e := &p.extents[i]
		n := min(uint64(len(b)), e.end-backing)
		err := errLost
		if e.at != 0 {
			err = e.copy(process, backing-e.start, b[:n], write)
		}
		switch {
		case err == nil:
		case p.held != 0:
			err = p.copyHeld(backing, b[:n], write)
		case e.at == 0 && write:
			err = nil // nothing can ever read those pages
		}
		if err != nil {
			return err
		}
		backing, b = backing+n, b[n:]
	}
	return nil
}

var errLost = errors.New("its pages were unmapped while registered, and the system gave no way to keep their contents, " +
	`as when "ulimit -v" leaves no room, or a Go program has no io_uring; deregister memory before freeing it`)

// copy finds pages that are on the move. If they leave during an access to their old address, part of that
// access has met empty pages, so all of it is made again.
func (e *extent) copy(process *Process, offset uint64, b []byte, write bool) error {
	if !e.hasArrived(process) {
		err := process.forceNow(e.at+offset, b, write)
		if !e.hasArrived(process) {
			return err
		}
	}
	return process.forceNow(e.at+offset, b, write)
}

func (e *extent) hasArrived(process *Process) bool {
	var probe [1]byte
	if e.expected == 0 || process.forceNow(e.expected, probe[:], false) != nil {
		return false
	}
	e.at, e.expected = e.expected, 0
	return true
}

func (p *Pages) copyHeld(backing uint64, b []byte, write bool) error {
	return p.registry.pinRing.Copy(p.held-1, backing, b, write)
}

// noteUse explains the first request that uses pages which were taken from the program.
func (p *Pages) noteUse(qp ib.QPN, backing, n uint64) {
	for _, e := range p.extents[p.index(backing):] {
		if n == 0 || e.start >= backing+n {
			return
		}
		if e.takenBy != "" {
			p.unexplained, p.explained = false, true
			p.registry.stale(qp, fmt.Errorf("a request used %d B at %#x through a stale registration: %s took those pages from the program "+
				"while the region with lkey %#x (%d B at %#x) held them; as on hardware, the request reaches the old pages, and not what is mapped at their address now; "+
				"deregister memory before freeing it, and have a registration cache drop it then",
				n, backing-p.region.Backing+p.region.Addr, e.takenBy, uint32(p.lkey), p.region.Length, p.region.Addr))
			return
		}
	}
}

// release comes as the MR ends.
func (p *Pages) release() {
	if p.watch != nil {
		p.watch.remove(p)
	}
	p.setExtents(nil)
}
