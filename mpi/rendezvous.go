package mpi

import "github.com/softhca/softhca/verbs"

const (
	// copyUpTo is what costs less to copy than to register.
	copyUpTo = 8 << 10
	// ringUpTo is what costs less to copy through a ring, twice, than once by a system call.
	// With the cores far apart the system call wins sooner: at 64 KiB, fourfold.
	ringUpTo = 32 << 10
	// shareFrom is where a second core saves more than the packets that bring it in.
	shareFrom = 128 << 10
	pageSize  = 4096
	// pieceSize bounds one work request, during which the direct lane keeps the rank from all else.
	pieceSize = 1 << 20
	maxPieces = 8
)

// rendezvous is one end's part in a message that waits for its receive.
type rendezvous struct {
	seat, theirs uint32 // each end's number for it
	region       *region
	remote       verbs.RemoteAddr // of the other end's first byte
	next, end    int              // what this end has still to move
	pieces       int              // in flight
}

func (e *engine) seat(op *operation) *rendezvous {
	op.meeting = e.rendezvous.get()
	if last := len(e.freeSeats) - 1; last >= 0 {
		op.meeting.seat, e.freeSeats = e.freeSeats[last], e.freeSeats[:last]
		e.meetings[op.meeting.seat] = op
	} else {
		op.meeting.seat, e.meetings = uint32(len(e.meetings)), append(e.meetings, op)
	}
	return op.meeting
}

func (e *engine) unseat(op *operation) {
	r := op.meeting
	e.meetings[r.seat], e.freeSeats, op.meeting = nil, append(e.freeSeats, r.seat), nil
	e.cache.release(r.region)
	e.rendezvous.put(r)
}

// register returns nil for memory that is too short to be worth it, or that cannot be registered: that is copied.
func (e *engine) register(op *operation, data []byte) *region {
	if len(data) <= copyUpTo || len(data) <= ringUpTo && op.mode != receiving && e.prefersRing(op, data) {
		return nil
	}
	if r := op.ownRegion(data); r != nil {
		e.cache.hits++
		return e.cache.use(r)
	}
	r, _ := e.cache.acquire(data, op.mode == receiving)
	return r
}

// ownRegion returns a registration of data that op's persistent request or collective holds, or nil.
func (op *operation) ownRegion(data []byte) *region {
	if op.held != nil && op.held.serves(data, op.mode == receiving) {
		return op.held
	}
	if op.parent != nil {
		return op.parent.regionOf(data, op.mode == receiving)
	}
	return nil
}

// prefersRing reports whether a send is better copied. The two copies overlap, unless both ranks are busy.
func (e *engine) prefersRing(op *operation, data []byte) bool {
	if !op.peer.out.open {
		return false
	}
	r := e.cache.find(data, false)
	return r == nil || !r.shared && op.header.flags&wholeFlag == 0
}

// offer makes o the packet that offers its message.
func (e *engine) offer(o *outgoing) {
	op := o.op
	r := e.seat(op)
	o.op, o.header.kind, o.ticket, o.payload = nil, offerPacket, ticket{length: uint64(len(op.data)), sender: r.seat}, bytesAt(&o.ticket)
	if r.region = e.register(op, op.data); r.region == nil {
		o.header.flags |= copyFlag
	} else {
		remote := r.region.remote(op.data)
		if o.ticket.addr, o.ticket.key = remote.Addr, remote.RKey; r.region.shared {
			o.header.flags |= sharedFlag
		}
	}
	if o.header.flags &^= readyFlag; op.cancelling {
		op.steps++
		e.tell(op.peer, cancelPacket, ticket{sender: r.seat}, op)
	}
}

// accept starts to move the data of an offer that op has been paired with.
func (e *engine) accept(op *operation, p *peer, flags uint8, t *ticket) {
	r := e.seat(op)
	r.theirs, r.remote, r.end = t.sender, t.remote(), op.size
	grant := ticket{length: uint64(op.size), sender: t.sender, receiver: r.seat}
	if flags&copyFlag == 0 {
		r.region = e.register(op, op.data[:op.size])
	}
	if r.region == nil {
		e.tell(p, grantPacket, grant, nil).header.flags = copyFlag
		return
	}
	if r.end = e.toFetch(op, p, flags); r.end < op.size {
		remote := r.region.remote(op.data)
		grant.addr, grant.key, grant.readPages = remote.Addr, remote.RKey, uint32(r.end/pageSize)
		op.steps++
		e.tell(p, grantPacket, grant, nil)
	}
	op.steps++
	if r.end == 0 {
		e.tell(p, fetchedPacket, ticket{sender: r.theirs}, op)
		return
	}
	p.moving.push(&op.link, op)
	e.flushLater(p)
}

// toFetch returns how much of a message its receiver reads; the sender writes the rest. On one host a
// transfer is a copy by whoever posts it, and needs a system call unless the other end's memory is shared.
func (e *engine) toFetch(op *operation, p *peer, flags uint8) int {
	switch {
	case !p.local || p.rank == e.rank:
	case flags&wholeFlag != 0:
		if op.meeting.region.shared && flags&sharedFlag == 0 {
			return 0
		}
	case op.size >= shareFrom && e.manner == spinning && !e.emulated:
		return op.size / 2 &^ (pageSize - 1)
	}
	return op.size
}

// meet handles a packet of a rendezvous.
func (e *engine) meet(p *peer, h *header, t *ticket) {
	switch h.kind {
	case offerPacket:
		if op := e.takePosted(p, h); op != nil {
			e.pair(op, p, h, int(t.length), false)
			e.accept(op, p, h.flags, t)
		} else {
			e.keepUnexpected(p, h, int(t.length)).ticket = *t
		}
	case grantPacket:
		e.granted(e.meetings[t.sender], h.flags, t)
	case fetchedPacket:
		e.step(e.meetings[t.sender])
	case writtenPacket:
		e.step(e.meetings[t.receiver])
	case cancelPacket:
		e.withdraw(p, t.sender)
	case cancelledPacket:
		e.meetings[t.sender].cancelled = true
		e.finish(e.meetings[t.sender])
	}
}

func (e *engine) granted(op *operation, flags uint8, t *ticket) {
	if flags&copyFlag != 0 {
		o := e.enqueue(op.peer, op)
		o.header.kind, o.header.check, o.payload = dataPacket, t.receiver, op.data[:t.length]
		return
	}
	r := op.meeting
	r.theirs, r.remote, r.next, r.end = t.receiver, t.remote(), int(t.readPages)*pageSize, int(t.length)
	op.steps++
	op.peer.moving.push(&op.link, op)
	e.flushLater(op.peer)
}

// withdraw cancels an offer, unless it has been matched.
func (e *engine) withdraw(p *peer, seat uint32) {
	for l := p.unexpected.head; l != nil; l = l.next {
		if m := l.item; m.header.kind == offerPacket && m.ticket.sender == seat {
			e.claim(m)
			e.unmatched--
			e.spareMessages.put(m)
			e.tell(p, cancelledPacket, ticket{sender: seat}, nil)
			return
		}
	}
}

// movePiece posts the next read or write for p, and reports whether it could.
func (e *engine) movePiece(p *peer) bool {
	if p.moving.head == nil || p.pieces >= maxPieces || !e.hasRoom(p, 1) {
		return false
	}
	op, f := p.moving.head.item, e.newFlight()
	r, opcode := op.meeting, verbs.OpRDMAWrite
	if op.mode == receiving {
		opcode = verbs.OpRDMARead
	}
	piece := op.data[r.next:min(r.next+pieceSize, r.end)]
	e.setList(r.region.sge(piece))
	f.piece = op
	e.post(p, opcode, plus(r.remote, r.next), f)
	p.pieces++
	r.pieces++
	if r.next += len(piece); r.next == r.end {
		p.moving.remove(&op.link)
	}
	return true
}

func (e *engine) pieceMoved(op *operation) {
	r, p := op.meeting, op.other()
	p.pieces--
	switch r.pieces--; {
	case r.pieces > 0 || r.next < r.end:
	case op.mode == receiving:
		e.tell(p, fetchedPacket, ticket{sender: r.theirs}, op)
	default:
		e.tell(p, writtenPacket, ticket{receiver: r.theirs}, op)
	}
}
