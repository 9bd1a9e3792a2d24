package hca

import (
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/strict"
)

// request is a work request that strict mode follows, from its post until the adapter has done with it.
type request struct {
	id     uint64
	opcode ib.Opcode // 0 for a receive
	list   []ib.SGE
	claims []*strict.Claim
	qp     *strictQP    // nil while it waits in srq
	srq    *sharedQueue // or nil

	signaled bool
	inHand   *ib.SGE // the machine's copy of list, by which its accesses are known
	// passes counts the times that the last byte has been read, since the peer last refused it for want of a receive.
	passes   int
	refusals uint64
}

// weight is what r counts against its user's limit. Each entry may have a key of its own to index.
func (r *request) weight() int { return max(len(r.list), 1) }

// postedQueue is what strict mode has seen of a work queue.
type postedQueue struct {
	requests map[uint64]*request // by position
	seen     uint64              // the next position
	// shared says that its buffers serve other transfers too. That data must survive the next post, so it gets no more poison.
	shared bool
}

// follow begins to follow r, whose buffers are in memory. It reports false if the user has too many.
func (s *strictClient) follow(r *request, in *postedQueue, memory memreg.Domain) bool {
	position := in.seen
	in.seen++
	if s.work += pieceCost; s.user.strict.followed >= maxFollowed {
		return false
	}
	s.user.strict.followed += r.weight()
	if in.requests == nil {
		in.requests = map[uint64]*request{}
	}
	in.requests[position] = r
	for _, sge := range r.list {
		if sge.Length == 0 {
			continue
		}
		if s.using[sge.LKey] == nil {
			s.using[sge.LKey] = map[*request]struct{}{}
		}
		s.using[sge.LKey][r] = struct{}{}
	}
	length := rules.Length(r.list)
	if q := r.qp; q != nil && q.kind == ib.UD {
		// No datagram reaches further, and UCX keeps its own data there.
		length = min(length, uint64(ib.GRHSize+q.home.mtu.Bytes()))
	}
	head := min(length, strict.Sample)
	tail := min(length-head, strict.Sample)
	s.claim(r, in, memory, 0, head)
	s.claim(r, in, memory, length-tail, tail)
	return true
}

// claim poisons or sums n bytes of r's list. What is wrong with the list, the machine will find.
func (s *strictClient) claim(r *request, in *postedQueue, memory memreg.Domain, offset, n uint64) {
	need := ib.AccessLocalWrite
	if rules.Of(r.opcode).Carries() {
		need = 0
	}
	spans, err := memory.Local(nil, r.list, offset, n, need)
	if err != nil {
		return
	}
	s.eachPiece(memory, r.list, offset, n, func(piece strict.Range) {
		var c *strict.Claim
		if need == 0 {
			c = s.ledger.Send(piece, spans[0])
		} else {
			c = s.ledger.Fill(piece, spans[0], &in.shared)
		}
		if spans, s.work = spans[1:], s.work+pieceCost+int(piece.Count); c != nil {
			r.claims = append(r.claims, c)
		}
	})
}

// eachPiece visits what memory.Local has just made a span of.
func (s *strictClient) eachPiece(memory memreg.Domain, list []ib.SGE, offset, n uint64, visit func(strict.Range)) {
	for i := 0; n > 0; i++ {
		sge := list[i]
		if offset >= uint64(sge.Length) {
			offset -= uint64(sge.Length)
			continue
		}
		take := min(n, uint64(sge.Length)-offset)
		visit(s.locate(memory, uint32(sge.LKey), sge.Addr+offset, take))
		offset, n = 0, n-take
	}
}

func (s *strictClient) locate(memory memreg.Domain, key uint32, addr, n uint64) strict.Range {
	start, inFile := memory.Backing(key, addr)
	if inFile {
		return strict.Range{File: s.id, Start: start, Count: n}
	}
	return strict.Range{Start: start, Count: n}
}

// unclaim leaves r's buffers alone from now on.
func (s *strictClient) unclaim(r *request) {
	for _, c := range r.claims {
		s.ledger.Drop(c)
	}
	r.claims = nil
}

// end stops following r, which may be nil.
func (s *strictClient) end(r *request) {
	if r == nil {
		return
	}
	s.unclaim(r)
	for _, sge := range r.list {
		if delete(s.using[sge.LKey], r); len(s.using[sge.LKey]) == 0 {
			delete(s.using, sge.LKey)
		}
	}
	if r.inHand != nil {
		delete(r.qp.inHand, r.inHand)
	}
	if r.signaled {
		s.loads[r.qp.sendCQ].need--
	}
	s.user.strict.followed -= r.weight()
}

func (s *strictClient) endAll(in *postedQueue) {
	for _, r := range in.requests {
		s.end(r)
	}
	*in = postedQueue{}
}

// take removes the request at position, and returns it, or nil if that was not followed.
func (in *postedQueue) take(position uint64) *request {
	r := in.requests[position]
	delete(in.requests, position)
	return r
}

func (s *strictClient) noteShared(srq *sharedQueue) {
	in := &srq.posted
	for r := new(ring.Receive); !s.tired() && len(in.requests) < int(srq.layout.Depth); {
		switch published, waiting := srq.At(in.seen, r); {
		case !published:
			return
		case waiting:
			s.follow(&request{id: r.WRID, list: slices.Clone(r.SGList), srq: srq}, in, s.registry.Space().Domain(srq.pd.handle))
		default:
			in.seen, s.work = in.seen+1, s.work+pieceCost
		}
	}
}

// strictMemory is the qp.Memory of a machine in strict mode.
type strictMemory struct {
	memreg.Domain
	q *strictQP
}

func (m strictMemory) Local(spans []memreg.Span, list []ib.SGE, offset, n uint64, need ib.Access) ([]memreg.Span, error) {
	spans, err := m.Domain.Local(spans, list, offset, n, need)
	if err != nil || n == 0 {
		return spans, err
	}
	s, use := m.q.client.strict, strict.Write
	if need == 0 {
		if use = strict.Read; m.q.inHand[&list[0]] != nil {
			m.q.inHand[&list[0]].reading(offset, n)
		}
	}
	if n <= burst { // more is only being checked
		s.eachPiece(m.Domain, list, offset, n, func(piece strict.Range) { s.ledger.Touch(piece, use) })
	}
	return spans, nil
}

func (m strictMemory) Remote(spans []memreg.Span, addr ib.RemoteAddr, length, offset, n uint64, need ib.Access) ([]memreg.Span, error) {
	spans, err := m.Domain.Remote(spans, addr, length, offset, n, need)
	if err != nil || length == 0 {
		return spans, err
	}
	s, use := m.q.client.strict, strict.PeerWrite
	if need == ib.AccessRemoteRead {
		use = strict.Read
	}
	if n <= burst {
		s.ledger.Touch(s.locate(m.Domain, uint32(addr.RKey), addr.Addr+offset, n), use)
	}
	return spans, nil
}

// reading compares a send's buffers as their last byte is read. Any later, and the peer may
// have answered the message, from which a correct program can know that the buffer is free.
func (r *request) reading(offset, n uint64) {
	if offset+n < rules.Length(r.list) {
		if offset == 0 {
			r.passes-- // the machine has just checked the whole list, which was no pass
		}
		return
	}
	s := r.qp.client.strict
	if !r.mayHaveArrived() {
		r.passes, r.refusals = 0, r.qp.refusals()
		if slices.ContainsFunc(r.claims, s.ledger.Changed) {
			s.reportChange(r)
			s.unclaim(r)
		}
	}
	r.passes++
}

func (r *request) mayHaveArrived() bool { return r.passes > 0 && r.refusals == r.qp.refusals() }

func (q *strictQP) refusals() uint64 { return q.machine.Stats().NAKsReceived[qp.NAKNotReady] }
