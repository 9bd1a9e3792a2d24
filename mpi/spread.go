package mpi

import "math/bits"

// These are the algorithms that only move data.

const (
	// ringFrom is the bytes for each rank from which a ring's many steps cost less than sending all of the data in each of a few.
	ringFrom = 16 << 10
	// treeUpTo is the greatest block that is worth passing on through other ranks.
	treeUpTo = 1 << 10
	// peersAtOnce bounds the transfers that one rank has under way.
	peersAtOnce = 8
)

// tree returns, for a rank's distance from the root of a binomial tree, its parent's and how many ranks its subtree spans.
// Its children are at each power of two below that span.
func (s *schedule) tree(distance int) (parent, span int) {
	if distance == 0 {
		return 0, s.size
	}
	lowest := distance & -distance
	return distance - lowest, min(lowest, s.size-distance)
}

func greatestPowerBelow(n int) int { return 1 << bits.Len(uint(n-1)) >> 1 }

func (s *schedule) bcast(buf []byte, root int) {
	if s.isLong(s.size > 2 && len(buf) >= s.size*ringFrom) {
		parts := s.cut(buf, 1) // the ranks may group the same values into different elements
		s.uses(buf, s.rank != root)
		s.scatterDown(&parts, root)
		s.allgatherRing(&parts, root, true)
		return
	}
	me := s.wrap(s.rank - root)
	parent, span := s.tree(me)
	if me != 0 {
		s.receive(root+parent, buf)
		s.wait()
	}
	for d := greatestPowerBelow(span); d > 0; d /= 2 {
		s.send(s.rank+d, buf)
	}
}

// scatterDown gives each rank the block of its distance from root, in a buffer that all have.
func (s *schedule) scatterDown(parts *blocks, root int) {
	me := s.wrap(s.rank - root)
	parent, span := s.tree(me)
	if me != 0 {
		s.receive(root+parent, parts.bytes[parts.start(me):parts.start(me+span)])
		s.wait()
	}
	for d := greatestPowerBelow(span); d > 0; d /= 2 {
		s.send(s.rank+d, parts.bytes[parts.start(me+d):parts.start(me+min(2*d, span))])
	}
	s.wait()
}

// allgatherRing passes blocks round until all have all. Each starts with the block of its distance from first.
// With firstHasAll that rank is only read from.
func (s *schedule) allgatherRing(parts *blocks, first int, firstHasAll bool) {
	me := s.wrap(s.rank - first)
	s.header.flags |= wholeFlag
	for k := range s.size - 1 {
		if !firstHasAll || me != s.size-1 {
			s.send(s.rank+1, parts.of(s.wrap(me-k)))
		}
		if !firstHasAll || me != 0 {
			s.receive(s.rank-1, parts.of(s.wrap(me-k-1)))
		}
		s.wait()
	}
}

// allgather fills all of parts, of which each rank has its own.
func (s *schedule) allgather(parts *blocks) {
	// ends[i] is where the block of the rank i places on ends, if they are laid out from this rank's.
	ends := s.integers(s.size + 1)
	ends[0] = 0
	for i := range s.size {
		ends[i+1] = ends[i] + len(parts.of(s.wrap(s.rank+i)))
	}
	if s.size <= 3 || s.isLong(ends[s.size] >= s.size*ringFrom) {
		s.uses(parts.bytes, true)
		s.allgatherRing(parts, 0, false)
		return
	}
	// Each round doubles the run of blocks that a rank has, for any number of ranks.
	run := s.temp(ends[s.size])
	s.copy(run, parts.of(s.rank))
	for have := 1; have < s.size; have *= 2 {
		n := min(have, s.size-have)
		s.exchange(s.rank-have, run[:ends[n]], s.rank+have, run[ends[have]:ends[have+n]])
	}
	for i := 1; i < s.size; i++ {
		s.copy(parts.of(s.wrap(s.rank+i)), run[ends[i]:ends[i+1]])
	}
}

func (s *schedule) wantsTree(parts *blocks, block int) bool {
	return !parts.varied && s.size > 4 && !s.isLong(block > treeUpTo)
}

// gather brings each rank's own to the root's parts.
func (s *schedule) gather(own []byte, parts *blocks, root int) {
	if s.wantsTree(parts, len(own)) {
		s.gatherUp(own, parts, root)
	} else {
		s.gatherBlocks(own, parts, root)
	}
}

func (s *schedule) gatherBlocks(own []byte, parts *blocks, root int) {
	if s.rank != root {
		s.send(root, own)
		return
	}
	s.uses(parts.bytes, true)
	s.copy(parts.of(root), own)
	for i := 1; i < s.size; i++ {
		s.receive(root+i, parts.of(s.wrap(root+i)))
	}
}

func (s *schedule) gatherUp(own []byte, parts *blocks, root int) {
	me, n := s.wrap(s.rank-root), len(own)
	parent, span := s.tree(me)
	run := s.temp(span * n)
	s.copy(run, own)
	for d := 1; d < span; d *= 2 {
		s.receive(s.rank+d, run[d*n:min(2*d, span)*n])
	}
	if s.wait(); me != 0 {
		s.send(root+parent, run)
		return
	}
	s.copy(parts.bytes[root*n:], run[:(s.size-root)*n])
	s.copy(parts.bytes, run[(s.size-root)*n:])
}

// scatter gives each rank's own its block of the root's parts.
func (s *schedule) scatter(parts *blocks, own []byte, root int) {
	switch {
	case s.wantsTree(parts, len(own)):
		me, n := s.wrap(s.rank-root), len(own)
		parent, span := s.tree(me)
		run := s.temp(span * n)
		if me == 0 {
			s.copy(run, parts.bytes[root*n:])
			s.copy(run[(s.size-root)*n:], parts.bytes[:root*n])
		} else {
			s.receive(root+parent, run)
			s.wait()
		}
		for d := greatestPowerBelow(span); d > 0; d /= 2 {
			s.send(s.rank+d, run[d*n:min(2*d, span)*n])
		}
		if me != 0 || !same(own, parts.of(root)) {
			s.copy(own, run[:n])
		}
	case s.rank != root:
		s.receive(root, own)
	default:
		s.uses(parts.bytes, false)
		for i := 1; i < s.size; i++ {
			s.send(root+i, parts.of(s.wrap(root+i)))
		}
		if overlap(own, parts.bytes) {
			s.wait()
		}
		s.copy(own, parts.of(root))
	}
}

// alltoall exchanges blocks with every rank, a few at a time.
func (s *schedule) alltoall(out, in *blocks) {
	s.header.flags |= wholeFlag
	s.uses(out.bytes, false)
	s.uses(in.bytes, true)
	mine, size := out.of(s.rank), s.element.size
	s.require(len(mine) == len(in.of(s.rank)), "the rank sends itself %d elements, and expects %d", len(mine)/size, len(in.of(s.rank))/size)
	if s.forwards(out) {
		s.alltoallBruck(out, in)
		return
	}
	s.copy(in.of(s.rank), mine)
	for i := 1; i < s.size; i++ {
		s.send(s.rank+i, out.of(s.wrap(s.rank+i)))
		if s.receive(s.rank-i, in.of(s.wrap(s.rank-i))); i%peersAtOnce == 0 {
			s.wait()
		}
	}
}
