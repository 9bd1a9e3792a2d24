package mpi

import "math/bits"

// These are the algorithms that reduce. The order in which each combines depends only on the number of
// ranks and the size of the data, never on timing, so floating-point results repeat bit for bit.

// requireOperator checks a reduction's operation, and that its buffers are in place or apart.
func (s *schedule) requireOperator(in, out []byte) bool {
	switch {
	case s.err != nil:
	case s.operator.kernel == nil || s.operator.id >= opReplace:
		s.err = invalid("a reduction needs an operation such as Sum; Replace and NoOp are for windows")
	case overlap(in, out) && !same(in, out):
		s.err = invalid("the buffers of a reduction overlap; they must be apart, or be the same slice")
	}
	return s.err == nil
}

// wantsRing reports whether a reduction of n bytes goes round a ring, which takes the ranks out of order.
func (s *schedule) wantsRing(n int) bool {
	return s.isLong(!s.operator.ordered && s.size > 1 && n >= s.size*ringFrom)
}

func (s *schedule) allreduce(in, out []byte) {
	if !s.wantsRing(len(in)) {
		if s.hurry(); s.takesTurns() {
			s.allreduceAtRoot(in, out)
		} else {
			s.allreduceDoubling(in, out)
		}
		return
	}
	s.uses(out, true)
	s.uses(in, false)
	parts := s.cut(out, s.element.size)
	if s.size == 2 || s.takesTurns() {
		s.allreduceByOwners(parts.over(in), &parts)
		return
	}
	s.reduceScatterRing(parts.over(in), &parts)
	s.allgatherRing(&parts, 0, false)
}

// allreduceDoubling has pairs of ranks swap their results at distances that double. Beyond a power of two, some
// first hand their data to a neighbour. Both of a pair compute the same, with the lower ranks' on the left.
func (s *schedule) allreduceDoubling(in, out []byte) {
	players := 1 << (bits.Len(uint(s.size)) - 1)
	folded, me := s.size-players, s.rank
	if me < 2*folded && me%2 == 0 {
		s.send(me+1, in)
		s.wait()
		s.receive(me+1, out)
		return
	}
	var theirs []byte
	if s.size > 1 && len(in) > 0 {
		theirs = s.temp(len(in))
	}
	mine, seat := in, me-folded
	if me < 2*folded {
		s.receive(me-1, theirs)
		s.wait()
		s.reduce(out, theirs, mine)
		mine, seat = out, me/2
	}
	for d := 1; d < players; d *= 2 {
		partner := (seat ^ d) + folded
		if seat^d < folded {
			partner = 2*(seat^d) + 1
		}
		if s.exchange(partner, mine, partner, theirs); partner < me {
			s.reduce(out, theirs, mine)
		} else {
			s.reduce(out, mine, theirs)
		}
		mine = out
	}
	if s.copy(out, mine); me < 2*folded {
		s.send(me-1, out)
	}
}

// reduceScatterRing leaves each rank's block of sums whole. It overwrites the others of those, which may be in itself.
func (s *schedule) reduceScatterRing(in blocks, sums *blocks) {
	var landing []byte
	if same(in.bytes, sums.bytes) {
		longest := 0
		for rank := range s.size {
			longest = max(longest, len(in.of(rank)))
		}
		landing = s.temp(longest)
	}
	passing := in.of(s.wrap(s.rank - 1))
	for k := 2; k <= s.size; k++ {
		block := s.wrap(s.rank - k)
		theirs := sums.of(block)
		if landing != nil {
			theirs = landing[:len(theirs)]
		}
		s.exchange(s.rank+1, passing, s.rank-1, theirs)
		passing = sums.of(block)
		s.reduce(passing, theirs, in.of(block))
	}
}

// reduceTo leaves the result in the root's out.
func (s *schedule) reduceTo(in, out []byte, root int) {
	if s.wantsRing(len(in)) && s.size > 2 {
		if s.rank != root {
			out = s.temp(len(in))
		}
		s.uses(out, true)
		s.uses(in, false)
		parts := s.cut(out, s.element.size)
		s.reduceScatterRing(parts.over(in), &parts)
		s.gatherBlocks(parts.of(s.rank), &parts, root)
		return
	}
	top := root
	if s.operator.ordered {
		top = 0
	}
	me := s.wrap(s.rank - top)
	parent, span := s.tree(me)
	mine := in
	if span > 1 {
		sum, theirs := out, s.temp(len(in))
		if s.rank != root {
			sum = s.temp(len(in))
		}
		for d := 1; d < span; d *= 2 {
			s.receive(s.rank+d, theirs)
			s.wait()
			s.reduce(sum, mine, theirs)
			mine = sum
		}
	}
	switch {
	case me != 0:
		if s.send(top+parent, mine); s.rank == root {
			s.wait()
			s.receive(top, out)
		}
	case s.rank != root:
		s.send(root, mine)
	default:
		s.copy(out, mine)
	}
}

// reduceScatter gives each rank's out its block of the result.
func (s *schedule) reduceScatter(in *blocks, out []byte) {
	if s.wantsRing(len(in.bytes)) {
		s.uses(in.bytes, false)
		sums := in.over(s.temp(len(in.bytes)))
		s.reduceScatterRing(*in, &sums)
		s.copy(out, sums.of(s.rank))
		return
	}
	sums := in.over(s.temp(len(in.bytes)))
	s.allreduceDoubling(in.bytes, sums.bytes)
	s.wait()
	s.copy(out, sums.of(s.rank))
}

// scan has each rank pass on what it has combined so far, at distances that double.
func (s *schedule) scan(in, out []byte, exclusive bool) {
	mine, theirs := out, s.temp(len(in))
	if exclusive {
		mine = s.temp(len(in))
	}
	s.copy(mine, in)
	for d := 1; d < s.size; d *= 2 {
		if s.rank+d < s.size {
			s.send(s.rank+d, mine)
		}
		if s.rank < d {
			continue
		}
		s.receive(s.rank-d, theirs)
		if s.wait(); exclusive && d == 1 {
			s.copy(out, theirs)
		} else if exclusive {
			s.reduce(out, theirs, out)
		}
		s.reduce(mine, theirs, mine)
	}
}
