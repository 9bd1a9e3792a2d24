package mpi

import "github.com/softhca/softhca/verbs"

const (
	// busyAfter is how many packets earn a peer a ring.
	busyAfter = 8
	// eagerPolls last about a microsecond, in which the answer to a short message comes.
	eagerPolls = 400
	fairEvery  = 4 * queuesEvery
)

// inRing is a ring in this rank's memory, into which one peer writes.
type inRing struct {
	mr    *verbs.MR
	bytes []byte
	open  bool // the peer has changed over to it
	at    ringPosition
}

// filling is where the rest of a message goes. What does not fit is dropped.
type filling struct {
	room    []byte
	left    int
	cost    int        // to the sender's budget
	op      *operation // or else
	message *message
}

// peek returns the next slot, and its payload's length, or nil if that has not been written yet.
func (r *inRing) peek() (*slot, int) {
	at := int(r.at.slots%ringSlots) * slotSize
	stamp := r.mr.Load64(at + slotSize - 8)
	if uint32(stamp>>32) != r.at.slots+1 {
		return nil, 0
	}
	return valueAt[slot](r.bytes[at:]), int(uint32(stamp))
}

// payload returns that of the next slot, once.
func (r *inRing) payload(s *slot, n int) []byte {
	if n <= len(s.payload) {
		return s.payload[:n]
	}
	var offset int
	offset, r.at = r.at.place(n)
	return r.bytes[offset:][:n]
}

// takeFromRing handles the next packet in p's ring, and reports whether there was one.
func (e *engine) takeFromRing(p *peer) bool {
	s, n := p.in.peek()
	if s == nil {
		return false
	}
	e.arrive(p, &s.header, p.in.payload(s, n))
	e.freeSlot(p)
	return true
}

func (e *engine) freeSlot(p *peer) {
	at := &p.in.at
	if at.slots++; at.slots-p.told.slots >= ringSlots/4 || at.bulk-p.told.bulk >= bulkSize/4 || p.owes.credits {
		p.owes.credits = true
		e.settleDebts(p)
	}
}

// mayCutShort reports whether a call may look at one ring only. Now and then one must serve the other peers too.
func (e *engine) mayCutShort() bool {
	if (e.polls+1)%fairEvery == 0 || len(e.backlog) > 0 || e.err != nil {
		return false
	}
	e.polls++
	return true
}

// receiveAtOnce is the short way for a receive that fits the very next packet from p, if that comes
// within some polls and nothing else has a claim to it. Otherwise it changes nothing.
func (e *engine) receiveAtOnce(p *peer, h *header, into []byte, polls int) bool {
	if !p.in.open || p.posts.head != nil || p.unexpected.head != nil || e.anyPosts.head != nil || e.Trace != nil || !e.mayCutShort() {
		return false
	}
	s, n := p.in.peek()
	for ; s == nil && polls > 0 && e.manner == spinning; polls-- {
		s, n = p.in.peek()
	}
	if s == nil || s.header.kind != eagerPacket || n != len(into) || n != int(s.header.size) ||
		!matches(h, &s.header) || s.header.signature != h.signature || s.header.check != h.check ||
		s.header.flags&^h.flags&placementFlags != 0 {
		return false
	}
	move(into, p.in.payload(s, n))
	e.received++
	e.unmatched--
	e.consume(p, n+messageCost)
	e.freeSlot(p)
	return true
}

func (e *engine) repost(buffer int) error {
	e.recvSGE[0] = e.inbox.SGE(buffer*sharedBufferSize, sharedBufferSize)
	e.recvWR[0].WRID, e.recvWR[0].SGList = uint64(buffer), e.recvSGE[:]
	_, err := e.srq.PostRecv(e.recvWR[:]...)
	return err
}

// takeShared handles packets that have come by the shared receive queue, and reports whether there were any.
func (e *engine) takeShared() bool {
	n, err := e.recvCQ.Poll(e.recvWCs[:])
	for i := 0; i < n && err == nil && e.err == nil; i++ {
		wc := &e.recvWCs[i]
		switch p, packet := e.byQPN[wc.QPN], e.inbox.Bytes()[int(wc.WRID)*sharedBufferSize:]; {
		case wc.Status != verbs.StatusSuccess:
			e.completedBadly(wc)
		case wc.ByteLen == 0: // it only wakes this rank
			p.armed = false
			e.received++
		case valueAt[header](packet).kind == monitorPacket:
			e.relay.arrive(valueAt[header](packet).tag, packet[headerSize:wc.ByteLen])
		default:
			e.arrive(p, valueAt[header](packet), packet[headerSize:wc.ByteLen])
			if p.arrivals++; p.arrivals >= busyAfter && p.local && p.in.mr == nil && e.ringsGiven < e.Rings {
				e.offerRing(p)
			}
		}
		err = e.repost(int(wc.WRID))
	}
	if err != nil {
		e.broke(err)
	}
	return n > 0
}

func (e *engine) offerRing(p *peer) {
	mr, err := e.allocate(ringSlots*slotSize+bulkSize, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	if err != nil {
		e.Rings = Off // the shared queue serves as well
		return
	}
	e.ringsGiven++
	p.in.mr, p.in.bytes = mr, mr.Bytes()
	e.tell(p, ringPacket, ticket{addr: mr.Addr(), key: mr.RKey()}, nil)
}

// arrive handles a packet. Its header and payload are valid only meanwhile.
func (e *engine) arrive(p *peer, h *header, payload []byte) {
	e.received++
	switch h.kind {
	case eagerPacket:
		e.arriveEager(p, h, payload)
	case bundlePacket:
		e.arriveBundled(p, h.context, payload)
	case morePacket:
		e.fill(p, payload)
	case dataPacket:
		op := e.meetings[h.check]
		p.filling = filling{room: op.data[:op.size], left: op.size, op: op}
		e.fill(p, payload)
	case ringPacket:
		p.out.memory = valueAt[ticket](payload).remote()
		e.tell(p, switchPacket, ticket{}, nil)
	case switchPacket:
		p.in.open, e.rings = true, append(e.rings, p)
		e.watch(p)
	case pingPacket:
		e.tell(p, pongPacket, ticket{}, nil)
	case pongPacket:
		e.final.pings--
	case disagreePacket:
		e.disagree(p, h.check, uint32(h.tag))
	default:
		e.meet(p, h, valueAt[ticket](payload))
	}
}

func (e *engine) arriveEager(p *peer, h *header, payload []byte) {
	size := int(h.size)
	op := e.takePosted(p, h)
	if op == nil {
		m := e.keepUnexpected(p, h, size)
		p.filling = filling{room: m.data, left: size, message: m}
		e.fill(p, payload)
		return
	}
	if e.pair(op, p, h, size, false); len(payload) < size {
		p.filling = filling{room: op.data[:op.size], left: size, cost: size + messageCost, op: op}
		e.fill(p, payload)
		return
	}
	move(op.data, payload)
	e.consume(p, size+messageCost)
	e.finish(op)
}

func (e *engine) fill(p *peer, payload []byte) {
	f := &p.filling
	f.room = f.room[copy(f.room, payload):]
	if f.left -= len(payload); f.left > 0 {
		return
	}
	if f.op != nil {
		e.consume(p, f.cost)
		e.finish(f.op)
	}
	*f = filling{}
}

// consume gives a part of its budget back to p.
func (e *engine) consume(p *peer, cost int) {
	if p.consumed += uint32(cost); p.consumed-p.toldConsumed >= eagerBudget/4 {
		p.owes.credits = true
		e.flushLater(p)
	}
}
