package mpi

import "fmt"

// matcher holds what is matched across peers. Each peer has queues of its own too, so that
// a receive from one never searches the messages of another.
type matcher struct {
	anyPosts      queue[operation] // receives from any source
	posts         uint64           // so far, which orders the two kinds
	unexpected    queue[message]
	probed        queue[message] // that Mprobe has taken, and Mrecv has not
	early         int            // of those, for collectives
	spareMessages pool[message]
}

// message is one that has arrived before its receive.
type message struct {
	ofPeer, ofAll link[message]
	peer          *peer
	header        header
	size          int
	data          []byte // of an eager one
	ticket        ticket // of an offer
}

func matches(receive, message *header) bool {
	return receive.context == message.context && (receive.tag == message.tag || receive.tag == AnyTag)
}

func firstMatch(posts *queue[operation], h *header) *operation {
	for l := posts.head; l != nil; l = l.next {
		if matches(&l.item.header, h) {
			return l.item
		}
	}
	return nil
}

func (e *engine) postsOf(op *operation) *queue[operation] {
	if op.peer == nil {
		return &e.anyPosts
	}
	return &op.peer.posts
}

// takePosted removes the oldest receive that a message matches, if there is one.
func (e *engine) takePosted(p *peer, h *header) *operation {
	op := firstMatch(&p.posts, h)
	if e.anyPosts.head != nil {
		if other := firstMatch(&e.anyPosts, h); op == nil || other != nil && other.order < op.order {
			op = other
		}
	}
	if op != nil {
		e.postsOf(op).remove(&op.link)
	}
	return op
}

// findUnexpected returns the oldest message that a receive matches. from is nil for any source.
func (e *engine) findUnexpected(from *peer, h *header) *message {
	messages := &e.unexpected
	if from != nil {
		messages = &from.unexpected
	}
	for l := messages.head; l != nil; l = l.next {
		if matches(h, &l.item.header) {
			return l.item
		}
	}
	return nil
}

func (e *engine) keepUnexpected(p *peer, h *header, size int) *message {
	m := e.spareMessages.get()
	if m.peer, m.header, m.size = p, *h, size; h.kind == eagerPacket && h.flags&readyFlag == 0 {
		m.data = e.scratch.get(size)
	}
	p.unexpected.push(&m.ofPeer, m)
	e.unexpected.push(&m.ofAll, m)
	if h.check != 0 {
		e.early++
		e.checkAgreement(m)
	}
	return m
}

// claim takes a message out of matching.
func (e *engine) claim(m *message) {
	m.peer.unexpected.remove(&m.ofPeer)
	if e.unexpected.remove(&m.ofAll); m.header.check != 0 {
		e.early--
	}
}

// postReceive matches op with a message that waits, or else leaves it for one.
func (e *engine) postReceive(op *operation) {
	if e.unexpected.head != nil {
		if m := e.findUnexpected(op.peer, &op.header); m != nil {
			e.claim(m)
			e.receive(op, m)
			return
		}
	}
	e.posts++
	op.order = e.posts
	e.postsOf(op).push(&op.link, op)
}

// receive gives op a message that has been claimed.
func (e *engine) receive(op *operation, m *message) {
	p := m.peer
	e.pair(op, p, &m.header, m.size, true)
	if m.header.flags&readyFlag != 0 {
		op.size, op.err = 0, e.notReady(m)
	}
	switch f := &p.filling; {
	case m.header.kind == offerPacket:
		e.accept(op, p, m.header.flags, &m.ticket)
	case f.message == m:
		n := copy(op.data[:op.size], m.data[:len(m.data)-len(f.room)])
		*f = filling{room: op.data[n:op.size], left: f.left, cost: m.size + messageCost, op: op}
	default:
		move(op.data[:op.size], m.data)
		e.consume(p, m.size+messageCost)
		e.finish(op)
	}
	e.scratch.put(m.data)
	e.spareMessages.put(m)
}

func (e *engine) notReady(m *message) error {
	return e.errorf(ErrNotReady, "a ready send of %d B from rank %d with tag %d came before its receive was posted, and its data is lost; "+
		"post the receive first and tell the sender so, or use Send", m.size, m.peer.rank, m.header.tag)
}

// pair records which message a receive has got, and whether that fits.
func (e *engine) pair(op *operation, p *peer, h *header, size int, unexpected bool) {
	e.unmatched--
	op.from, op.tag, op.size = p, h.tag, min(size, len(op.data))
	if size > len(op.data) || size > 0 && h.signature != op.header.signature || h.check != op.header.check || size < len(op.data) {
		e.judge(op, h, size)
	}
	if h.flags&placementFlags != 0 && op.parent != nil {
		op.parent.hear(p, h.flags)
	}
	if e.Trace != nil {
		e.traceReceive(p, h, size, unexpected)
	}
}

// judge is the rest of pair, for a message that is not exactly what was asked for.
func (e *engine) judge(op *operation, h *header, size int) {
	el := op.user.element
	differs := size > 0 && h.signature != el.signature || size%el.size != 0
	what := func() string { return fmt.Sprintf("the message from rank %d with tag %d", op.status().Source, h.tag) }
	switch {
	case h.check != op.header.check:
		e.disagree(op.from, h.check, op.header.check)
	case h.check != 0:
		e.fail(e.errorf(ErrDisagree, "in %v, rank %d sent %d B of %v, and this rank expects %d B of %v; counts and element types must agree",
			agreement(h.check), op.from.rank, size, h.signature, len(op.data), el.signature))
	case differs:
		op.err = e.errorf(ErrType, "%s has %d B of %v, and the receive is for %v in elements of %d B; both must use the same element type",
			what(), size, h.signature, el.signature, el.size)
	case size > len(op.data):
		op.err = e.errorf(ErrTruncate, "%s has %d elements, and is truncated to the receive's %d; use a longer buffer, or Probe first",
			what(), size/el.size, len(op.data)/el.size)
	}
}
