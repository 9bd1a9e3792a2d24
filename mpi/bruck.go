package mpi

const (
	// From bruckRanks on, a connection between every two ranks costs more than forwarding short blocks does.
	bruckRanks   = 64
	bruckLongest = 256
)

// forwards reports whether an all-to-all is one for alltoallBruck.
func (s *schedule) forwards(out *blocks) bool {
	return s.err == nil && !out.varied && s.size >= bruckRanks && !s.isLong(len(out.of(0)) > bruckLongest)
}

// alltoallBruck has each block travel its distance round the ranks one binary digit at a
// time, so that a rank has only twice log2(size) peers.
func (s *schedule) alltoallBruck(out, in *blocks) {
	n, mine := len(out.of(0)), out.start(s.rank)
	held := s.temp(len(out.bytes)) // by distance
	s.copy(held[:len(held)-mine], out.bytes[mine:])
	s.copy(held[len(held)-mine:], out.bytes[:mine])
	leaving, arriving := s.temp(s.size/2*n), s.temp(s.size/2*n)
	for digit := 1; digit < s.size; digit *= 2 {
		// runs visits the blocks whose distance has this digit, and returns their length together.
		runs := func(visit func(run []byte, at int)) (length int) {
			for first := digit; first < s.size; first += 2 * digit {
				run := held[first*n : min(first+digit, s.size)*n]
				visit(run, length)
				length += len(run)
			}
			return length
		}
		length := runs(func(run []byte, at int) { s.copy(leaving[at:][:len(run)], run) })
		s.exchange(s.rank+digit, leaving[:length], s.rank-digit, arriving[:length])
		runs(func(run []byte, at int) { s.copy(run, arriving[at:][:len(run)]) })
	}
	for distance := range s.size {
		s.copy(in.of(s.wrap(s.rank-distance)), held[distance*n:][:n])
	}
}
