package mpi

// ownedAtOnce is how much of its block a rank combines in one round, which then stays in its core's cache.
const ownedAtOnce = 128 << 10

// allreduceByOwners has each rank do for its block all that the ring would, in the same order, so that
// there are only two steps. The others write to and read from its shared memory.
func (s *schedule) allreduceByOwners(in blocks, out *blocks) {
	s.header.flags |= wholeFlag
	// A block always ends with a short part, so that ranks whose counts disagree see it in some message's
	// size. With an odd width that part is seldom empty.
	longest, width := len(in.of(0)), (ownedAtOnce/in.size|1)*in.size
	room := min(longest, width)
	landing := s.sharedTemp((s.size - 1) * room)
	for at := 0; at <= longest; at += width {
		part := func(b *blocks, rank int) []byte {
			block := b.of(s.wrap(rank))
			return block[min(at, len(block)):min(at+width, len(block))]
		}
		own := part(&in, s.rank)
		from := func(distance int) []byte { return landing[(distance-1)*room:][:len(own)] }
		for d := 1; d < s.size; d++ {
			s.receive(s.rank+d, from(d))
			s.send(s.rank-d, part(&in, s.rank-d))
		}
		s.wait()
		sum := from(1)
		for d := 2; d < s.size; d++ {
			s.reduce(sum, sum, from(d))
		}
		s.reduce(sum, sum, own)
		for d := 1; d < s.size; d++ {
			s.send(s.rank-d, sum)
			s.receive(s.rank+d, part(out, s.rank+d))
		}
		s.copy(part(out, s.rank), sum)
		s.wait()
	}
}
