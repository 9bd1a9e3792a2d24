package mpi

// blocks says which part of a buffer belongs to each rank.
type blocks struct {
	varied          bool
	counts, offsets []int // in elements, if varied
	bytes           []byte
	size            int // of an element
	each, extra     int // otherwise: the elements in a block, and how many blocks have one more
}

func varied(counts, offsets []int) blocks {
	return blocks{varied: true, counts: counts, offsets: offsets}
}

// lay checks the blocks against their buffer. Without offsets they follow each other.
func (s *schedule) lay(b *blocks, buf []byte) bool {
	length := len(buf) / s.element.size
	if b.bytes, b.size = buf, s.element.size; !b.varied {
		b.each = length / s.size
		return s.require(length%s.size == 0, "a buffer of %d elements does not make equal blocks for %d ranks", length, s.size)
	}
	if !s.require(len(b.counts) == s.size, "there are %d counts for %d ranks", len(b.counts), s.size) {
		return false
	}
	if b.offsets == nil {
		b.offsets = s.integers(s.size)
		for rank, at := 0, 0; rank < s.size; rank++ {
			b.offsets[rank], at = at, at+b.counts[rank]
		}
	}
	s.require(len(b.offsets) == s.size, "there are %d offsets for %d ranks", len(b.offsets), s.size)
	for rank := 0; rank < s.size && s.err == nil; rank++ {
		count, offset := b.counts[rank], b.offsets[rank]
		s.require(count >= 0 && (count == 0 || offset >= 0 && count <= length-offset), "the block of rank %d does not lie in its buffer of %d elements", rank, length)
	}
	return s.err == nil
}

// integers returns room for numbers that are needed only while planning.
func (s *schedule) integers(n int) []int {
	b := s.comm.engine.scratch.get(8 * n)
	s.temps = append(s.temps, b)
	return sliceOf[int](b)[:n]
}

// cut divides a buffer among the ranks as evenly as elements of a size allow.
func (s *schedule) cut(buf []byte, size int) blocks {
	count := len(buf) / size
	return blocks{bytes: buf, size: size, each: count / s.size, extra: count % s.size}
}

func (b *blocks) of(rank int) []byte {
	switch {
	case b.varied && b.counts[rank] == 0:
		return nil
	case b.varied:
		return b.bytes[b.offsets[rank]*b.size:][:b.counts[rank]*b.size]
	}
	return b.bytes[b.start(rank):b.start(rank+1)]
}

// start returns where a block begins, unless they are varied.
func (b *blocks) start(rank int) int { return (rank*b.each + min(rank, b.extra)) * b.size }

// over returns the same blocks of another buffer.
func (b blocks) over(buf []byte) blocks {
	b.bytes = buf
	return b
}

// own checks a rank's contribution against its block. With none, or with the whole buffer, the block is in place.
func (s *schedule) own(given []byte, parts *blocks) []byte {
	block := parts.of(s.rank)
	if given == nil || same(given, parts.bytes) && len(given) == len(parts.bytes) {
		return block
	}
	size := s.element.size
	if parts.varied {
		s.require(len(given) == len(block), "the rank's own buffer has %d elements, and its count is %d", len(given)/size, len(block)/size)
	} else {
		s.require(len(given) == len(block), "the rank's own buffer has %d elements, so the buffer for all ranks needs %d", len(given)/size, len(given)/size*s.size)
	}
	return given
}
