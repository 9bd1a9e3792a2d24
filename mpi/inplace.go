package mpi

import "slices"

// MPI requires some collectives to be in place at all ranks or at none. A nil slice means in place, so
// a rank that has merely not made its send buffer would contribute whatever its receive buffer holds.
//
// Each message of such a collective carries inPlaceFlag or separateFlag, for its sender and for all ranks that
// the sender has heard from. So every rank whose result depends on both kinds fails before it has that result.
// A rank that contributes nothing sets neither flag, and only passes on those of others.
const placementFlags = inPlaceFlag | separateFlag

// declare says whether the rank's own contribution is in place.
func (s *schedule) declare(inPlace bool) {
	if inPlace {
		s.header.flags |= inPlaceFlag
	} else {
		s.header.flags |= separateFlag
	}
}

// declareBuffers is declare for a contribution that is in place if it starts where out does.
func (s *schedule) declareBuffers(in, out []byte) {
	if len(in) > 0 {
		s.declare(same(in, out))
	}
}

// declareExchange is declare for an all-to-all. Blocks that the program picks out of its
// receive buffer by counts or datatypes of their own may be either, so they set no flag.
func (s *schedule) declareExchange(out *blocks, inPlace, overlaps bool) {
	sends := len(out.bytes) > 0
	if out.varied {
		sends = slices.ContainsFunc(out.counts, func(count int) bool { return count > 0 })
	}
	if sends && (inPlace || !overlaps) {
		s.declare(inPlace)
	}
}

// hear takes over the flags of a message from p.
func (s *schedule) hear(p *peer, flags uint8) {
	s.header.flags |= flags & placementFlags
	if s.header.flags&placementFlags != placementFlags {
		return
	}
	theirs, own := "is in place", "has a separate send buffer"
	if flags&inPlaceFlag == 0 {
		theirs, own = own, theirs
	}
	e := s.comm.engine
	e.fail(e.errorf(ErrDisagree, "the ranks disagree on a collective: in %v, rank %d or one that it has heard from %s, and rank %d or one that it has heard from %s; "+
		"a nil send buffer means in place, which must hold at all ranks or at none", agreement(s.header.check), p.rank, theirs, e.rank, own))
}
