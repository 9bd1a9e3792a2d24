package mpi

import (
	"fmt"
	"slices"
)

type stepKind uint8

const (
	sendStep stepKind = iota
	receiveStep
	waitStep // until all sends and receives before it are over
	reduceStep
	copyStep
	packStep
	unpackStep
)

type step struct {
	kind     stepKind
	rank     int
	to, a, b []byte
	datatype *Datatype
}

// schedule is one rank's part in a collective. Each algorithm only writes its steps, and the
// blocking, nonblocking and persistent forms all run those.
type schedule struct {
	comm       *Comm
	rank, size int
	header     header
	element    *element
	operator   operator
	err        error // in the arguments

	steps               []step
	temps               [][]byte
	small               [8]uint64 // the first short temp
	smallTaken          bool
	regions             []*region
	op                  *operation
	next                int
	children            int
	advancing, blocking bool
	numbered            bool
}

// plan locks the rank, and begins a schedule. One of run, begin and persist must follow.
func (c *Comm) plan(name call, el *element, op operator, root int) *schedule {
	c = c.orNull()
	e := c.engine
	e.lock()
	var s *schedule
	if last := len(e.schedules) - 1; last >= 0 {
		s, e.schedules = e.schedules[last], e.schedules[:last]
	} else {
		s = new(schedule)
	}
	s.comm, s.rank, s.size, s.element, s.operator = c, c.rank, c.group.size, el, op
	s.header = header{signature: el.signature, context: c.context + collectiveContext, check: uint32(agree(name, op.id, root))}
	if s.err = c.usable(); s.err == nil {
		s.err = el.err
	}
	return s
}

// require reports whether the arguments are good so far, and this condition holds too.
func (s *schedule) require(holds bool, format string, a, b int) bool {
	if s.err == nil && !holds {
		s.err = invalid("%s: %s", callNames[s.header.check>>27], fmt.Sprintf(format, a, b))
	}
	return s.err == nil
}

func (s *schedule) requireRoot(root int) bool {
	if s.err == nil && uint(root) >= uint(s.size) {
		s.err = s.comm.checkRank("root", root)
	}
	return s.err == nil
}

func (s *schedule) add(kind stepKind, rank int, to, a, b []byte) *step {
	s.steps = slices.Grow(s.steps, 1)[:len(s.steps)+1]
	t := &s.steps[len(s.steps)-1]
	t.kind, t.rank, t.to, t.a, t.b = kind, rank, to, a, b
	return t
}

// Ranks count round the communicator, so that algorithms need no remainder.
func (s *schedule) wrap(rank int) int {
	for rank < 0 {
		rank += s.size
	}
	for rank >= s.size {
		rank -= s.size
	}
	return rank
}

func (s *schedule) send(rank int, data []byte)    { s.add(sendStep, s.wrap(rank), nil, data, nil) }
func (s *schedule) receive(rank int, into []byte) { s.add(receiveStep, s.wrap(rank), into, nil, nil) }
func (s *schedule) wait()                         { s.add(waitStep, 0, nil, nil, nil) }

// exchange is a send, a receive and a wait. Both ranks are busy, so neither shares the other's work.
func (s *schedule) exchange(dest int, data []byte, source int, into []byte) {
	s.header.flags |= wholeFlag
	if e := s.comm.engine; !s.hurries() || !e.sendAtOnce(s.comm.peer(s.wrap(dest)), &s.header, data) {
		s.send(dest, data)
	} else if e.receiveAtOnce(s.comm.peer(s.wrap(source)), &s.header, into, eagerPolls) {
		return
	}
	s.receive(source, into)
	s.wait()
}

// hurry has a blocking call take its steps as they are written, until one has to wait. Its arguments
// must have been checked, and its algorithm chosen.
func (s *schedule) hurry() {
	if s.blocking {
		s.number()
	}
}

func (s *schedule) hurries() bool { return s.numbered && len(s.steps) == 0 && s.comm.engine.err == nil }

// reduce sets to = a op b.
func (s *schedule) reduce(to, a, b []byte) {
	if len(to) > 0 && s.hurries() {
		s.operator.kernel.apply(to, a, b)
	} else if len(to) > 0 {
		s.add(reduceStep, 0, to, a, b)
	}
}

func (s *schedule) copy(to, from []byte) {
	if len(from) > 0 && !same(to, from) {
		s.add(copyStep, 0, to, from, nil)
	}
}

// temp returns a buffer that lasts as long as the schedule.
func (s *schedule) temp(n int) []byte {
	if small := bytesAt(&s.small); n <= len(small) && !s.smallTaken {
		s.smallTaken = true
		return small[:n]
	}
	b := s.comm.engine.scratch.get(n)
	s.temps = append(s.temps, b)
	s.uses(b, true)
	return b
}

// sharedTemp is temp for memory that peers on this host reach with no system call.
func (s *schedule) sharedTemp(n int) []byte {
	if c := &s.comm.engine.cache; n <= c.limit/2 { // or else it would be made anew for each call
		if r, err := c.acquireShared(n); err == nil {
			s.regions = append(s.regions, r)
			return r.mr.Bytes()[:n]
		}
	}
	return s.temp(n)
}

// uses registers a buffer whole, so that its parts need no registrations of their own.
func (s *schedule) uses(b []byte, writes bool) {
	if e := s.comm.engine; len(b) > max(copyUpTo, min(e.EagerLimit, e.RemoteEagerLimit)) && s.size > 1 && s.err == nil && s.regionOf(b, writes) == nil {
		if r, err := e.cache.acquire(b, writes); err == nil { // or else its parts are copied
			s.regions = append(s.regions, r)
		}
	}
}

// regionOf returns a registration of b that the schedule holds, or nil.
func (s *schedule) regionOf(b []byte, writable bool) *region {
	for _, r := range s.regions {
		if r.serves(b, writable) {
			return r
		}
	}
	return nil
}

// number gives the schedule its place among the communicator's collectives.
func (s *schedule) number() {
	c, e := s.comm, s.comm.engine
	s.numbered = true
	s.header.tag, c.agreements[c.collectives%remembered] = int32(c.collectives&MaxTag), agreement(s.header.check)
	c.collectives++
	for l := e.unexpected.head; l != nil && e.early > 0; l = l.next {
		if l.item.header.context == s.header.context {
			e.checkAgreement(l.item)
		}
	}
}

// seal returns the schedule's operation.
func (s *schedule) seal() (*operation, error) {
	if err := s.err; err != nil {
		s.free()
		return nil, err
	}
	if !s.numbered {
		s.number()
	}
	s.op = s.comm.engine.operations.get()
	s.op.mode, s.op.task, s.op.comm = composite, s, s.comm
	return s.op, nil
}

func (s *schedule) run() error {
	e := s.comm.engine
	defer e.unlock()
	if s.hurries() {
		s.free()
		return nil
	}
	op, err := s.seal()
	if err == nil {
		s.blocking = true
		s.start()
		_, err = e.conclude(op)
	}
	return err
}

func (s *schedule) begin() Request {
	e := s.comm.engine
	defer e.unlock()
	op, err := s.seal()
	if err == nil {
		s.start()
	}
	return e.request(op, err)
}

func (s *schedule) persist() (Request, error) {
	e := s.comm.engine
	defer e.unlock()
	op, err := s.seal()
	if err != nil {
		return Request{}, err
	}
	return e.persist(op), nil
}

func (s *schedule) start() {
	s.next = 0
	s.advance()
}

// advance takes steps until it has to wait.
func (s *schedule) advance() {
	e := s.comm.engine
	if e.final.begun && !s.op.isOfFinalize() {
		e.final.activity++
	}
	for s.advancing = true; s.next < len(s.steps) && e.err == nil; s.next++ {
		switch t := &s.steps[s.next]; t.kind {
		case sendStep:
			if p := s.comm.peer(t.rank); !e.sendAtOnce(p, &s.header, t.a) {
				e.startSend(s.child(standard, p, t.rank, t.a))
			}
		case receiveStep:
			polls := 0
			if s.blocking && s.children == 0 && s.next+1 < len(s.steps) && s.steps[s.next+1].kind == waitStep {
				polls = eagerPolls // it would only wait next
			}
			if p := s.comm.peer(t.rank); !e.receiveAtOnce(p, &s.header, t.to, polls) {
				e.postReceive(s.child(receiving, p, t.rank, t.to))
			}
		case waitStep:
			if s.children > 0 {
				s.advancing = false
				return
			}
		case reduceStep:
			s.operator.kernel.apply(t.to, t.a, t.b)
		case copyStep:
			move(t.to, t.a)
		case packStep:
			(&buffer{t.a, s.element, t.datatype}).pack(t.to)
		case unpackStep:
			(&buffer{t.to, s.element, t.datatype}).unpack(t.a)
		}
	}
	if s.advancing = false; s.children == 0 && e.err == nil {
		e.finish(s.op)
	}
}

func (s *schedule) child(m mode, p *peer, rank int, data []byte) *operation {
	op := s.comm.engine.operations.get()
	op.comm, op.peer, op.rank, op.header, op.user.element, op.data = s.comm, p, rank, s.header, s.element, data
	op.mode, op.parent, op.detached = m, s, true
	s.children++
	return op
}

func (s *schedule) childFinished() {
	if s.children--; s.children == 0 && !s.advancing {
		e := s.comm.engine
		e.runnable = append(e.runnable, s)
	}
}

func (s *schedule) awaited() (ranks []int, what string) {
	e := s.comm.engine
	note := func(op *operation) {
		if op != nil && op.parent == s && !slices.Contains(ranks, op.peer.rank) {
			ranks = append(ranks, op.peer.rank)
		}
	}
	for rank := range s.size {
		if p := e.peers[s.comm.group.worldRank(rank)]; p != nil {
			for l := p.posts.head; l != nil; l = l.next {
				note(l.item)
			}
		}
	}
	for _, op := range e.meetings {
		note(op)
	}
	return ranks, fmt.Sprintf("%v, which is collective number %d on its communicator of %d", agreement(s.header.check), s.header.tag+1, s.size)
}

func (s *schedule) free() {
	e := s.comm.engine
	for _, r := range s.regions {
		e.cache.release(r)
	}
	for _, b := range s.temps {
		e.scratch.put(b)
	}
	s.blocking, s.numbered, s.smallTaken = false, false, false
	clear(s.steps)
	clear(s.temps)
	s.steps, s.temps, s.regions, s.op, s.operator = s.steps[:0], s.temps[:0], s.regions[:0], nil, operator{}
	e.schedules = append(e.schedules, s)
}
