package qp

import (
	"time"

	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
)

// These sizes are in bytes of payload.
const (
	// networkBurst is what one UDP datagram can hold of a batch.
	networkBurst   = 60 << 10
	smallestWindow = 16 << 10
	firstWindow    = 2 * networkBurst
	largestWindow  = 2 << 20
	// growth is what the window gains with each window that is acknowledged, after a loss.
	growth = networkBurst / 2
	// readChunk is the most that one request asks for, since only requests can be held back.
	readChunk = 128 << 10
)

// soonestProbe is longer than most waits for a core.
const soonestProbe = 2 * time.Millisecond

// congestion keeps a reliable requester from sending more than a network takes. It counts in packets.
//
// A loss that no later packet reveals would cost a whole time-out, which is commonly a
// thousand round trips. So, like adapters with adaptive retransmission, a requester that
// has heard from its peer sends again sooner. Such probes do not count as retries.
type congestion struct {
	on                bool
	silence           error  // what to say of a peer that never answers
	window, threshold uint64 // it doubles with each round trip up to the threshold
	credit            uint64 // towards the next growth
	unasked           uint64 // sent since the last request for an acknowledgement

	timed     uint64 // the packet after the one that is being timed, or 0
	timedAt   time.Duration
	roundTrip time.Duration // smoothed; 0 until measured
	probeAt   time.Duration // 0 when not running
	// probes counts those that may have been needless, and each doubles the wait. Progress does not clear
	// it: a repeated packet is not timed, so only a longer wait can measure a path that has slowed.
	probes int
}

// SetNetwork says whether packets cross a network, which can be congested. Call it when the
// path is set. silence explains a time-out that nothing else does.
func (m *Machine) SetNetwork(on bool, silence error) {
	m.req.congestion = congestion{}
	if on {
		m.req.congestion = congestion{on: true, silence: silence, window: firstWindow / m.mtu(), threshold: largestWindow / m.mtu()}
	}
}

func (m *Machine) burst() uint64 {
	if m.req.congestion.on {
		return min(m.config.Burst, networkBurst)
	}
	return m.config.Burst
}

// allowance returns how many packets of w may be sent now, or asked for.
func (m *Machine) allowance(w *work) uint64 {
	r, c := &m.req, &m.req.congestion
	wanted, flying := m.chunkEnd(w, r.next)-r.next, r.next-r.acked
	if !c.on || m.transport != wire.RC {
		return wanted
	}
	room := c.window - min(flying, c.window)
	switch {
	case room >= wanted:
		return wanted
	case rules.Fetches(w.op.Kind) && flying == 0:
		return wanted
	case rules.Fetches(w.op.Kind) || room < min(c.window/4, m.packets(networkBurst)):
		return 0 // a wait is better than a dribble of short batches
	}
	return room
}

// chunkEnd returns the end of the request that asks for a packet of w's. Chunks have fixed
// bounds, because the responder repeats only what it remembers having been asked.
func (m *Machine) chunkEnd(w *work, packet uint64) uint64 {
	if !m.req.congestion.on || w.op.Kind != wire.ReadRequest {
		return w.end
	}
	size := readChunk / m.mtu()
	return min(w.end, packet+size-(packet-w.first)%size)
}

// asksForAck reports whether a run within a message asks for an acknowledgement. One
// always does within the last quarter of a full window.
func (r *requester) asksForAck(count uint64) bool {
	if c := &r.congestion; c.on {
		return c.unasked+count >= min(c.window/4, ackEvery)
	}
	return (r.next+count)/ackEvery != r.next/ackEvery
}

// sent notes a request that ends before packet end.
func (c *congestion) sent(now time.Duration, p *Packet, end uint64, fresh bool) {
	if c.unasked += p.Count; !p.AckReq {
		return
	}
	if c.unasked = 0; fresh && c.timed == 0 {
		c.timed, c.timedAt = end, now
	}
}

// widen takes in that the packets from old up to acked have arrived.
func (m *Machine) widen(now time.Duration, old, acked uint64) {
	c := &m.req.congestion
	if c.timed != 0 && acked >= c.timed {
		sample := max(now-c.timedAt, 1)
		if c.timed = 0; c.roundTrip == 0 {
			c.roundTrip = sample
		}
		c.roundTrip, c.probes = c.roundTrip+(sample-c.roundTrip)/8, 0
	}
	switch {
	case m.req.high-old < c.window/2: // a window that is not used has not been proved
	case c.window < c.threshold:
		c.window = min(c.window+acked-old, c.threshold)
	default:
		if c.credit += acked - old; c.credit >= c.window {
			c.window, c.credit = min(c.window+m.packets(growth), m.packets(largestWindow)), 0
		}
	}
}

// narrow answers a loss. After a silent one, nothing is known to get through.
func (m *Machine) narrow(silent bool) {
	c, least := &m.req.congestion, m.packets(smallestWindow)
	if !m.req.rewound {
		c.threshold = max(c.window/2, least)
	}
	if c.window, c.credit = c.threshold, 0; silent {
		c.window = least
	} else {
		c.probes = 0
	}
}

// stagger lengthens a time-out by less than an eighth, as the standard allows. Senders that
// overflowed a queue together would otherwise retry together, until their retries ran out.
func (m *Machine) stagger(timeout time.Duration) time.Duration {
	if !m.req.congestion.on {
		return timeout
	}
	const slots = 64
	slot := (uint32(m.req.origin) + uint32(m.config.Num)) % slots
	return timeout + timeout/8/slots*time.Duration(slot)
}

func (m *Machine) startProbeTimer(now time.Duration) {
	r, c := &m.req, &m.req.congestion
	if c.probeAt = now + max(4*c.roundTrip, soonestProbe)<<c.probes; !c.on || r.acked == 0 || c.probeAt >= r.ackDeadline {
		c.probeAt = 0
	}
}

// probe sends again, and leaves the time-out running.
func (m *Machine) probe(now time.Duration) {
	r := &m.req
	deadline := r.ackDeadline
	m.stats.Probes++
	m.narrow(true)
	r.rewind()
	r.ackDeadline = deadline
	r.congestion.probes++
	m.startProbeTimer(now)
}
