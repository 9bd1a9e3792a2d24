package mpi

import (
	"slices"
	"time"

	"github.com/softhca/softhca/internal/spin"
)

const (
	// A burst is Isends to one peer with no wait between. It is timed from the second to the sixth, which spares lone ones the clock.
	burstTimedFrom, burstFrom = 2, 6
	burstWithin               = 4 * time.Microsecond
	longestBundled            = 64
	bundleSize                = 1024
)

// bundle gathers the short messages of a burst into one packet, since a packet costs more than such a message.
// It leaves when it is full, before anything else to its peer, and with the next wait, test or progress.
type bundle struct {
	peer  *peer
	burst int
	began time.Duration
	used  int
	bytes [bundleSize]byte // each message's header, and then its data, padded to a word
}

func bundledSize(n int) int { return headerSize + (n+7)&^7 }

// bundled takes a message into the bundle, if it is part of a burst.
func (e *engine) bundled(p *peer, h *header, data []byte) bool {
	b := &e.bundle
	if b.peer != p {
		e.endBurst()
		b.peer = p
	}
	if b.burst < burstFrom && !e.lengthenBurst() || len(data) > longestBundled || p.queue.head != nil || !p.affords(len(data)) {
		return false
	}
	if b.used == 0 {
		e.flushLater(p)
		e.nudge()
	}
	entry := valueAt[header](b.bytes[b.used:])
	*entry = *h
	entry.kind, entry.size = eagerPacket, uint32(len(data))
	move(b.bytes[b.used+headerSize:], data)
	p.spent += uint32(len(data) + messageCost)
	if b.used += bundledSize(len(data)); b.used+bundledSize(longestBundled) > bundleSize {
		e.sendBundle()
	}
	return true
}

// lengthenBurst reports whether it is long and fast enough to be bundled.
func (e *engine) lengthenBurst() bool {
	b := &e.bundle
	switch b.burst++; b.burst {
	case burstTimedFrom:
		b.began = spin.Now()
	case burstFrom:
		if b.peer.out.open && !e.NoProgress && e.Trace == nil && spin.Now()-b.began < burstWithin {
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
	h, payload := header{kind: bundlePacket}, b.bytes[:b.used]
	if b.used = 0; !e.put(b.peer, &h, payload) {
		o := e.enqueue(b.peer, nil)
		o.header, o.payload = h, slices.Clone(payload)
	}
}

func (e *engine) arriveBundled(p *peer, payload []byte) {
	for len(payload) > 0 {
		h := valueAt[header](payload)
		e.arriveEager(p, h, payload[headerSize:][:h.size])
		payload = payload[bundledSize(int(h.size)):]
	}
}
