package mpi

import (
	"time"
	"unsafe"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// A burst is Isends to one peer with no wait between. It is timed from the second to the fourth, which spares lone ones the clock.
	burstTimedFrom, burstFrom = 2, 4
	burstWithin, burstPerByte = 2 * time.Microsecond, time.Nanosecond
	longestBundled            = 4 << 10
	// A bundle leaves with this many messages or bytes, so that its receiver can begin.
	fullCount, fullSize = 32, 8 << 10
	fetchedAhead        = 1 << 10
)

// bundle gathers the short messages of a burst into one packet, since a packet costs more than such a message.
// It leaves when it is full, before anything else to its peer, and with the next wait, test or progress.
type bundle struct {
	peer        *peer
	context     uint64
	burst       int
	began       time.Duration
	count, used int
	bytes       [ringPayload]byte // each message's label, and then its data, padded to a word
}

// label is what differs between the headers of a bundle's messages.
type label struct {
	tag       int32
	signature signature
	size      uint16
}

const labelSize = int(unsafe.Sizeof(label{}))

func bundledSize(n int) int { return labelSize + (n+7)&^7 }

// bundled takes a message into the bundle, if it is part of a burst.
func (e *engine) bundled(p *peer, h *header, data []byte) bool {
	b := &e.bundle
	if b.peer != p || b.context != h.context {
		e.endBurst()
		b.peer, b.context = p, h.context
	}
	if len(data) > longestBundled || b.burst < burstFrom && !e.lengthenBurst(len(data)) || p.queue.head != nil || !p.affords(len(data)) {
		return false
	}
	if b.used == 0 {
		e.flushLater(p)
		e.nudge()
	}
	l := valueAt[label](b.bytes[b.used:])
	l.tag, l.signature, l.size = h.tag, h.signature, uint16(len(data))
	move(b.bytes[b.used+labelSize:], data)
	e.unmatched++
	p.spent += uint32(len(data) + messageCost)
	if b.count, b.used = b.count+1, b.used+bundledSize(len(data)); b.count == fullCount || b.used >= fullSize {
		e.sendBundle()
	}
	return true
}

// lengthenBurst reports whether it is long and fast enough to be bundled.
func (e *engine) lengthenBurst(size int) bool {
	b := &e.bundle
	switch b.burst++; b.burst {
	case burstTimedFrom:
		b.began = spin.Now()
	case burstFrom:
		if b.peer.out.open && !e.NoProgress && e.Trace == nil && spin.Now()-b.began < burstWithin+time.Duration(size)*burstPerByte {
			return true
		}
		b.burst = 0
	}
	return false
}

func (e *engine) endBurst() {
	if e.bundle.burst = 0; e.bundle.used > 0 {
		e.sendBundle()
	}
}

// unbundle comes before any other packet to p.
func (e *engine) unbundle(p *peer) {
	if e.bundle.used > 0 && e.bundle.peer == p {
		e.endBurst()
	}
}

func (e *engine) sendBundle() {
	b := &e.bundle
	h, payload := header{kind: bundlePacket, context: b.context}, b.bytes[:b.used]
	if b.count, b.used = 0, 0; !e.put(b.peer, &h, payload) {
		o := e.enqueue(b.peer, nil)
		o.scratch = e.scratch.get(len(payload))
		o.header, o.payload = h, o.scratch[:copy(o.scratch, payload)]
	}
}

func (e *engine) arriveBundled(p *peer, context uint64, payload []byte) {
	h := header{kind: eagerPacket, context: context}
	for at := slotSize; at < min(len(payload), fetchedAhead); at += slotSize { // so that their misses overlap
		sys.PrefetchRead(addressOf(payload[at:]))
	}
	for len(payload) > 0 {
		l := valueAt[label](payload)
		h.tag, h.signature, h.size = l.tag, l.signature, uint32(l.size)
		e.arriveEager(p, &h, payload[labelSize:][:l.size])
		payload = payload[bundledSize(int(h.size)):]
	}
}
