package mpi

// Each function here checks a collective's arguments, and chooses its steps.

func (c *Comm) synchronise(name call) *schedule {
	s := c.plan(name, byteElement, operator{}, noRoot)
	s.allreduceDoubling(nil, nil)
	return s
}

func planBcast[T any](c *Comm, buf []T, root int, datatype []*Datatype) *schedule {
	b := bufferOf(buf)
	s := c.plan(bcastCall, b.element, operator{}, root)
	if s.requireRoot(root) {
		s.err = b.narrow(datatype)
	}
	switch {
	case s.err != nil:
	case b.datatype == nil:
		s.bcast(b.bytes, root)
	case s.rank == root:
		packed := s.temp(b.size())
		s.pack(packed, b)
		s.bcast(packed, root)
	default:
		packed := s.temp(b.size())
		s.bcast(packed, root)
		s.wait()
		s.unpack(b, packed)
	}
	return s
}

func (s *schedule) pack(to []byte, b buffer) {
	s.add(packStep, 0, to, b.bytes, nil).datatype = b.datatype
}
func (s *schedule) unpack(b buffer, from []byte) {
	s.add(unpackStep, 0, b.bytes, from, nil).datatype = b.datatype
}

func planGather[T any](c *Comm, name call, send, recv []T, parts blocks, root int) *schedule {
	s, own := c.plan(name, elementOf[T](), operator{}, root), bytesOf(send)
	if s.requireRoot(root) && s.rank == root && s.lay(&parts, bytesOf(recv)) {
		own = s.own(own, &parts)
	}
	if s.err == nil {
		s.gather(own, &parts, root)
	}
	return s
}

func planScatter[T any](c *Comm, name call, send []T, parts blocks, recv []T, root int) *schedule {
	s, own := c.plan(name, elementOf[T](), operator{}, root), bytesOf(recv)
	if s.requireRoot(root) && s.rank == root && s.lay(&parts, bytesOf(send)) {
		own = s.own(own, &parts)
	}
	if s.err == nil {
		s.scatter(&parts, own, root)
	}
	return s
}

func planAllgather[T any](c *Comm, name call, send, recv []T, parts blocks) *schedule {
	s := c.plan(name, elementOf[T](), operator{}, noRoot)
	if s.lay(&parts, bytesOf(recv)) {
		if own := s.own(bytesOf(send), &parts); s.err == nil {
			s.declareBuffers(own, parts.of(s.rank))
			s.copy(parts.of(s.rank), own)
			s.allgather(&parts)
		}
	}
	return s
}

func planAlltoall[T any](c *Comm, name call, send []T, out blocks, recv []T, in blocks) *schedule {
	s := c.plan(name, elementOf[T](), operator{}, noRoot)
	inPlace := send == nil && out.counts == nil || !out.varied && same(bytesOf(send), bytesOf(recv))
	if send == nil && out.counts == nil {
		send, out = recv, in
	}
	if s.lay(&out, bytesOf(send)) && s.lay(&in, bytesOf(recv)) {
		s.declareExchange(&out, inPlace, overlap(out.bytes, in.bytes))
		if overlap(out.bytes, in.bytes) {
			out = out.over(s.temp(len(out.bytes)))
			s.copy(out.bytes, bytesOf(send))
		}
		s.alltoall(&out, &in)
	}
	return s
}

func planAlltoallw[T any](c *Comm, send []T, sendTypes []*Datatype, recv []T, recvTypes []*Datatype) *schedule {
	s := c.plan(alltoallwCall, elementOf[T](), operator{}, noRoot)
	inPlace := send == nil && sendTypes == nil
	if inPlace {
		send, sendTypes = recv, recvTypes
	}
	out, in := s.packedBlocks(bufferOf(send), sendTypes), s.packedBlocks(bufferOf(recv), recvTypes)
	if s.err != nil {
		return s
	}
	s.declareExchange(&out, inPlace, overlap(bytesOf(send), bytesOf(recv)))
	for rank, d := range sendTypes {
		if b := bufferOf(send); d != nil && b.narrow(sendTypes[rank:rank+1]) == nil {
			s.pack(out.of(rank), b)
		}
	}
	s.alltoall(&out, &in)
	s.wait()
	for rank, d := range recvTypes {
		if b := bufferOf(recv); d != nil && b.narrow(recvTypes[rank:rank+1]) == nil {
			s.unpack(b, in.of(rank))
		}
	}
	return s
}

// packedBlocks returns room for what each rank's datatype picks of a buffer.
func (s *schedule) packedBlocks(whole buffer, datatypes []*Datatype) blocks {
	parts, total := varied(s.integers(s.size), nil), 0
	s.require(len(datatypes) == s.size, "there are %d datatypes for %d ranks", len(datatypes), s.size)
	for rank := 0; rank < s.size && s.err == nil; rank++ {
		if b := whole; datatypes[rank] == nil {
			parts.counts[rank] = 0
		} else if s.err = b.narrow(datatypes[rank : rank+1]); s.err == nil {
			parts.counts[rank], total = datatypes[rank].count, total+b.size()
		}
	}
	if s.err == nil {
		s.lay(&parts, s.temp(total))
	}
	return parts
}

// reduction returns a reduction's buffers, if they are good. With no send buffer it is in place.
func reduction[T any](s *schedule, send, recv []T) (in, out []byte, good bool) {
	if send == nil {
		send = recv
	}
	s.require(len(send) == len(recv), "the send buffer has %d elements, and the receive buffer %d", len(send), len(recv))
	return bytesOf(send), bytesOf(recv), s.requireOperator(bytesOf(send), bytesOf(recv))
}

func planReduce[T any](c *Comm, send, recv []T, op Op[T], root int) *schedule {
	s := c.plan(reduceCall, elementOf[T](), op.operator, root)
	// The root may be in place alone. Elsewhere MPI ignores recv, so the same slice twice is no claim either way.
	switch in, out := bytesOf(send), bytesOf(recv); {
	case len(in) > 0 && !same(in, out):
		s.declare(false)
	case send == nil && len(out) > 0 && s.rank != root:
		s.declare(true)
	}
	if s.requireRoot(root); s.rank != root && send != nil {
		recv = send // it is not written
	}
	if in, out, good := reduction(s, send, recv); good {
		s.reduceTo(in, out, root)
	}
	return s
}

func planAllreduce[T any](c *Comm, name call, send, recv []T, op Op[T], blocking bool) *schedule {
	s := c.plan(name, elementOf[T](), op.operator, noRoot)
	if in, out, good := reduction(s, send, recv); good {
		s.blocking = blocking
		s.declareBuffers(in, out)
		s.allreduce(in, out)
	}
	return s
}

func planReduceScatter[T any](c *Comm, name call, send, recv []T, parts blocks, op Op[T]) *schedule {
	s := c.plan(name, elementOf[T](), op.operator, noRoot)
	if send == nil {
		send = recv
	}
	in, out := bytesOf(send), bytesOf(recv)
	if !s.requireOperator(in, nil) || !s.lay(&parts, in) {
		return s
	}
	own, size := parts.of(s.rank), s.element.size
	if parts.varied {
		total := parts.offsets[s.size-1] + parts.counts[s.size-1]
		s.require(total == len(send), "the counts add up to %d, and the send buffer has %d elements", total, len(send))
	} else {
		s.declareBuffers(in, out)
	}
	if s.require(len(out) == len(own) || same(in, out) && len(out) >= len(own), "the receive buffer has %d elements, and the rank's block %d", len(recv), len(own)/size) {
		s.reduceScatter(&parts, out[:len(own)])
	}
	return s
}

func planScan[T any](c *Comm, name call, send, recv []T, op Op[T]) *schedule {
	s := c.plan(name, elementOf[T](), op.operator, noRoot)
	if in, out, good := reduction(s, send, recv); good {
		s.scan(in, out, name == exscanCall)
	}
	return s
}
