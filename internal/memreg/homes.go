package memreg

import "math/bits"

// homeIndex finds the MRs that a program may have at some addresses, without looking at all of them.
//
// Each is filed in one cell of a grid, the one in which it starts. Its grid is the finest whose cells are as large as it is,
// so it reaches no further than the next cell.
type homeIndex struct {
	grids [65]map[uint64]map[*Pages]struct{} // by the logarithm of the cells' size, and then by cell
}

// cell is where a homeIndex has an MR. Its grid is 0 if it does not.
type cell struct {
	grid   int
	number uint64
}

// file puts an MR at the pages from start to end, in place of where it was. An empty range takes it out.
func (x *homeIndex) file(p *Pages, start, end uint64) {
	cells := x.grids[p.cell.grid]
	delete(cells[p.cell.number], p)
	if len(cells[p.cell.number]) == 0 {
		delete(cells, p.cell.number)
	}
	p.cell = cell{}
	if start >= end {
		return
	}
	grid := bits.Len64(end - start - 1)
	p.cell = cell{grid, start >> grid}
	if x.grids[grid] == nil {
		x.grids[grid] = map[uint64]map[*Pages]struct{}{}
	}
	if cells = x.grids[grid]; cells[p.cell.number] == nil {
		cells[p.cell.number] = map[*Pages]struct{}{}
	}
	cells[p.cell.number][p] = struct{}{}
}

// near returns all MRs that overlap a range, and some of their neighbours.
func (x *homeIndex) near(start, end uint64) (found []*Pages) {
	add := func(mrs map[*Pages]struct{}) {
		for p := range mrs {
			found = append(found, p)
		}
	}
	for grid, cells := range x.grids {
		first, last := max(start>>grid, 1)-1, end>>grid
		if last-first < uint64(len(cells)) {
			for number := first; number <= last; number++ {
				add(cells[number])
			}
			continue
		}
		for number, mrs := range cells {
			if first <= number && number <= last {
				add(mrs)
			}
		}
	}
	return found
}

// homes returns the extents that the program has.
func (p *Pages) homes() []extent { return p.homesIn(0, 1<<64-1) }

// homesIn returns those that overlap a range of the program's addresses.
func (p *Pages) homesIn(start, end uint64) (found []extent) {
	all, extents := p.whole(), p.extents
	switch {
	case extents == nil:
		extents = []extent{all}
	case !p.moved: // so the homes are in order
		size := all.end - all.start
		backing := func(home uint64) uint64 { return all.start + min(max(home, all.home)-all.home, size) }
		extents = extents[p.index(backing(start)):min(p.index(backing(end))+1, len(extents))]
	}
	for _, e := range extents {
		if e.home != 0 && e.home < end && start < e.home+e.end-e.start {
			found = append(found, e)
		}
	}
	return found
}

// refile comes after a call has changed an MR's homes.
func (x *homeIndex) refile(p *Pages) {
	switch {
	case p.atHome == 0:
		x.file(p, 0, 0)
	case p.moved:
		start, end := uint64(1<<64-1), uint64(0)
		for _, e := range p.homes() {
			start, end = min(start, e.home), max(end, e.home+e.end-e.start)
		}
		x.file(p, start, end)
	}
}
