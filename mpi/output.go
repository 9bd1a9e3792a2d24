package mpi

import "github.com/softhca/softhca/verbs"

const (
	// eagerBudget bounds what one peer's unexpected messages take at their receiver, beyond one of the longest.
	eagerBudget = 1 << 20
	// messageCost counts against that for each message, besides its data.
	messageCost = 128
)

// outRing is a ring in a peer's memory.
type outRing struct {
	open   bool
	memory verbs.RemoteAddr
	at     ringPosition
}

// outgoing is a packet that has to wait, with all that continue it.
type outgoing struct {
	link    link[outgoing]
	header  header
	ticket  ticket
	payload []byte
	scratch []byte // that holds the payload
	// op takes a step when all has left. If header has no kind yet, its protocol is still to choose.
	op *operation
}

// put sends one packet, if that can be done now.
func (e *engine) put(p *peer, h *header, payload []byte) bool {
	switch {
	case !e.hasRoom(p, 2):
		return false
	case p.out.open:
		return e.putInRing(p, h, payload)
	}
	var f *flight
	packet := e.short[:]
	if n := headerSize + len(payload); n <= e.InlineLimit {
		e.setData(packet[:n])
	} else {
		f = e.withChunk(n)
		packet = f.chunk.bytes
	}
	copy(packet[copy(packet, bytesAt(h)):], payload)
	e.post(p, verbs.OpSend, verbs.RemoteAddr{}, f)
	e.sent++
	return true
}

func (e *engine) putInRing(p *peer, h *header, payload []byte) bool {
	r, s := &p.out, &e.staging
	offset, after, bulky := 0, r.at, len(payload) > len(s.payload)
	if bulky {
		offset, after = r.at.place(len(payload))
	}
	if after.slots++; !p.credits.admit(after) {
		if p.credits = credits(p.cell.load(creditsAt)); !p.credits.admit(after) {
			return false
		}
	}
	if bulky {
		e.post(p, verbs.OpRDMAWrite, plus(r.memory, offset), e.setData(payload))
	} else {
		move(s.payload[:], payload)
	}
	s.header, s.stamp = *h, uint64(after.slots)<<32|uint64(len(payload))
	e.post(p, verbs.OpRDMAWrite, plus(r.memory, int(r.at.slots%ringSlots)*slotSize), e.setData(bytesAt(s)))
	r.at = after
	e.sent++
	e.wake(p)
	return true
}

// wake follows a write to p's memory, which p would not notice in its sleep.
func (e *engine) wake(p *peer) {
	if naps := p.cell.load(napsAt); naps != p.rung {
		p.rung, p.owes.wakeUp = naps, true
		e.settleDebts(p)
	}
}

// settleDebts sends what needs no credit, so that two ranks can never wait for each other's.
func (e *engine) settleDebts(p *peer) {
	if p.owes.credits && e.hasRoom(p, 1) {
		p.owes.credits, p.told, p.toldConsumed = false, p.in.at, p.consumed
		e.writeWord(p, uint64(creditsFor(p.told, p.consumed)), plus(p.theirCell, creditsAt), nil)
		e.wake(p)
	}
	if p.owes.wakeUp && e.hasRoom(p, 1) {
		p.owes.wakeUp = false
		e.post(p, verbs.OpSend, verbs.RemoteAddr{}, e.setData(nil))
		e.sent++
	}
	if p.owes.credits || p.owes.wakeUp {
		e.flushLater(p)
	}
}

func (p *peer) longestPayload() int {
	if p.out.open {
		return ringPayload
	}
	return sharedPayload
}

// affords reports whether a message may go to p eagerly.
func (p *peer) affords(size int) bool {
	fits := func() bool { return int(p.spent-p.credits.consumed())+size <= eagerBudget+p.eagerLimit }
	if size > p.eagerLimit {
		return false
	}
	if !fits() {
		p.credits = credits(p.cell.load(creditsAt))
	}
	return fits()
}

// sendAtOnce sends a message that needs only one packet, if nothing stands in its way.
func (e *engine) sendAtOnce(p *peer, h *header, data []byte) bool {
	if e.unbundle(p); p.queue.head != nil || len(data) > p.longestPayload() || !p.affords(len(data)) {
		return false
	}
	if h.kind, h.size = eagerPacket, uint32(len(data)); !e.put(p, h, data) {
		return false
	}
	e.unmatched++
	if p.spent += uint32(len(data) + messageCost); e.Trace != nil {
		e.traceSend(p, h, len(data))
	}
	return true
}

// enqueue gives p a packet to send after all that wait. It posts nothing.
func (e *engine) enqueue(p *peer, op *operation) *outgoing {
	e.unbundle(p)
	o := e.outgoing.get()
	o.op = op
	p.queue.push(&o.link, o)
	e.flushLater(p)
	return o
}

// tell is enqueue for a packet with a ticket.
func (e *engine) tell(p *peer, kind packetKind, t ticket, op *operation) *outgoing {
	o := e.enqueue(p, op)
	o.header.kind, o.ticket, o.payload = kind, t, bytesAt(&o.ticket)
	return o
}

func (e *engine) flushLater(p *peer) {
	if !p.backlog {
		p.backlog, e.backlog = true, append(e.backlog, p)
	}
}

// flush sends what waits for p, as far as it can, and reports whether anything left.
func (e *engine) flush(p *peer) bool {
	if e.reach(p); p.state != connected {
		return false
	}
	before := p.posted
	e.unbundle(p)
	e.settleDebts(p)
	for p.queue.head != nil && e.err == nil {
		o := p.queue.head.item
		if o.header.kind == 0 {
			e.chooseProtocol(o)
		}
		n := min(len(o.payload), p.longestPayload())
		if !e.put(p, &o.header, o.payload[:n]) {
			break
		}
		if o.header.kind == switchPacket {
			p.out.open = true
			e.watch(p)
		}
		if o.header.kind, o.payload = morePacket, o.payload[n:]; len(o.payload) == 0 {
			if p.queue.remove(&o.link); o.op != nil {
				e.step(o.op)
			}
			e.scratch.put(o.scratch)
			e.outgoing.put(o)
		}
	}
	return p.posted != before
}

// chooseProtocol decides how a message travels, once it is its turn.
func (e *engine) chooseProtocol(o *outgoing) {
	op := o.op
	p, size := op.peer, len(op.data)
	o.header = op.header
	e.unmatched++
	if op.mode == ready && size <= maxEager || op.mode != synchronous && p.affords(size) {
		o.header.kind, o.header.size, o.payload = eagerPacket, uint32(size), op.data
		p.spent += uint32(size + messageCost)
	} else {
		e.offer(o)
	}
	if e.Trace != nil {
		e.traceSend(p, &o.header, size)
	}
}

// flushAll gives each peer with a backlog a turn.
func (e *engine) flushAll() (moved bool) {
	kept := 0
	for i := 0; i < len(e.backlog); i++ { // a turn may add more
		p := e.backlog[i]
		moved = e.flush(p) || moved
		if e.movePiece(p) {
			e.reap() // on the direct lane it is over already
			e.flush(p)
			moved = true
		}
		if p.backlog = p.queue.head != nil || p.moving.head != nil || p.owes.credits || p.owes.wakeUp; p.backlog {
			e.backlog[kept] = p
			kept++
		}
	}
	e.backlog = e.backlog[:kept]
	return moved
}
