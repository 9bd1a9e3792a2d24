package mpi

import "math/bits"

// mostTakingTurns bounds the connections of the root.
const mostTakingTurns = 16

// takesTurns reports whether processes outnumber cores, so that each step waits for all of them to have had a turn.
func (s *schedule) takesTurns() bool {
	return s.comm.engine.crowded && s.size > 2 && s.size <= mostTakingTurns && !s.operator.ordered
}

// allreduceAtRoot has rank 0 do all that allreduceDoubling would, in the same order, so that there are only two steps.
func (s *schedule) allreduceAtRoot(in, out []byte) {
	if s.rank != 0 {
		s.send(0, in)
		s.wait()
		s.receive(0, out)
		return
	}
	n, all := len(in), s.temp(s.size*len(in))
	of := func(rank int) []byte { return all[rank*n:][:n] }
	s.copy(of(0), in)
	for rank := 1; rank < s.size; rank++ {
		s.receive(rank, of(rank))
	}
	s.wait()
	players := 1 << (bits.Len(uint(s.size)) - 1)
	folded := s.size - players
	seat := func(i int) []byte { return of(i + min(i, folded)) }
	for i := range folded {
		s.reduce(seat(i), seat(i), of(2*i+1))
	}
	for d := 1; d < players; d *= 2 {
		for i := 0; i < players; i += 2 * d {
			s.reduce(seat(i), seat(i), seat(i+d))
		}
	}
	s.copy(out, of(0))
	for rank := 1; rank < s.size; rank++ {
		s.send(rank, out)
	}
}
