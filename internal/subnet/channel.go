package subnet

import (
	"github.com/softhca/softhca/internal/fabric"
)

const (
	// creditSize is the least that a packet takes of a buffer, and counts for in arbitration.
	creditSize = 64
	// bufferSize is what a switch holds for each lane of a link, besides what covers its own latency.
	bufferSize = 16 << 10
	// weightScale keeps the division by a lane's weight nearly exact.
	weightScale = 1 << 20
)

// channel is one direction of a link.
type channel struct {
	link     int
	from, to fabric.Node
	perByte  float64 // ticks
	latency  ticks   // of the switch that it leads to, or else its adapter's half
	buffer   int     // at its far end, for each class of each lane; 0 at an adapter, which always has room
	climbs   bool    // see orient
	up       bool
	watched  bool

	busy    bool   // a freed event is to come
	leaving credit // of the packet on the wire, in the buffer that it is leaving
	lanes   []lane
	turn    uint64 // the progress of the lane that sent last
	load    int    // bytes that wait for it, or at its far end
	traffic fabric.Traffic
}

// lane is a virtual lane of a channel.
type lane struct {
	// classes have their own buffers, so that no routes can deadlock. See orient.
	classes  []class
	progress uint64 // bytes sent over its weight
	waiting  int    // packets

	firstFlow, lastFlow *Flow // at an adapter
}

type class struct {
	first, last *Packet
	used        int // of the buffer at the far end
}

// credit is a packet's room in the buffer at the far end of a channel.
type credit struct {
	channel           *channel // nil for none
	lane, class, size int
}

func (p *Packet) cost() int { return max(p.Size, creditSize) }

func (s *Subnet) newChannel(link int, from, to fabric.Node, speed fabric.Speed) channel {
	c := channel{link: link, from: from, to: to, up: true, lanes: make([]lane, len(s.fabric.Weights)), latency: ticksOf(speed.Latency) / 2}
	if speed.Rate > 0 {
		c.perByte = 8 * ticksPerNanosecond / speed.Rate
	}
	if !s.fabric.IsPort(to) {
		if c.latency, c.buffer = 0, bufferSize; from != to {
			latency := s.fabric.Switch(to).Latency
			c.latency, c.buffer = ticksOf(latency), bufferSize+int(float64(latency)*speed.Rate/8)
		}
	}
	for i := range c.lanes {
		c.lanes[i].classes = make([]class, 1)
	}
	return c
}

func (c *channel) timeFor(p *Packet) ticks { return ticks(float64(p.Size)*c.perByte + 0.5) }

// poke has an idle channel look for something to send.
func (s *Subnet) poke(c *channel) {
	if !c.busy {
		c.busy = true
		s.add(s.now, freed, c, nil)
	}
}

func (s *Subnet) enqueue(p *Packet, c *channel) {
	l := &c.lanes[p.lane]
	for p.class >= len(l.classes) {
		l.classes = append(l.classes, class{})
	}
	if q := &l.classes[p.class]; q.first == nil {
		q.first, q.last = p, p
	} else {
		q.last.next, q.last = p, p
	}
	s.queued++
	p.next, p.number, p.since = nil, s.queued, s.now
	l.waiting++
	c.load += p.cost()
	s.poke(c)
}

// leavesAdapter reports whether p goes beyond the port from which c leads.
func (c *channel) leavesAdapter(p *Packet) bool { return p.To != c.from }

// sendable returns the oldest packet of a lane that has credit, or nil.
func (c *channel) sendable(l *lane) (oldest *Packet) {
	for i := range l.classes {
		q := &l.classes[i]
		if p := q.first; p != nil && (oldest == nil || p.number < oldest.number) &&
			(c.buffer == 0 || q.used+p.cost() <= c.buffer || !c.up || !c.leavesAdapter(p)) {
			oldest = p
		}
	}
	return oldest
}

// arbitrate takes a packet from the lane that has had the least for its weight, or returns nil.
func (s *Subnet) arbitrate(c *channel) (p *Packet) {
	for i := range c.lanes {
		s.refill(&c.lanes[i]) // which may fill another: each datagram has its own service level
	}
	var winner *lane
	for i := range c.lanes {
		l := &c.lanes[i]
		if int64(l.progress-c.turn) < 0 {
			l.progress = c.turn // a lane saves nothing up while it has nothing to send
		}
		if l.waiting > 0 && (winner == nil || int64(l.progress-winner.progress) < 0) {
			if candidate := c.sendable(l); candidate != nil {
				p, winner = candidate, l
			}
		}
	}
	if p != nil {
		c.turn = winner.progress
		winner.progress += uint64(p.cost() * weightScale / s.fabric.Weights[p.lane])
		winner.classes[p.class].first = p.next
		winner.waiting--
	}
	return p
}

// serve begins a channel's next packet, now that the last has left.
func (s *Subnet) serve(c *channel) {
	s.giveBack(c.leaving)
	c.leaving = credit{}
	p := s.arbitrate(c)
	if p == nil {
		c.busy = false
		return
	}
	if !c.up || c.watched && !s.owner.Crosses(p, c.link) {
		why := Refused
		if c.load -= p.cost(); !c.up {
			why = LinkDown
		}
		s.add(s.now, freed, c, nil)
		s.lose(p, why, c)
		return
	}
	c.traffic.Packets++
	c.traffic.Bytes += uint64(p.Size)
	c.traffic.Waited += (s.now - p.since).duration()
	c.leaving, p.held, p.tail = p.held, credit{}, s.now+c.timeFor(p)
	s.add(p.tail, freed, c, nil)
	if c.buffer == 0 || !c.leavesAdapter(p) {
		s.finish(p, c)
		return
	}
	c.lanes[p.lane].classes[p.class].used += p.cost()
	p.held = credit{c, p.lane, p.class, p.cost()}
	p.tail += c.latency
	s.add(s.now+c.latency, reached, c, p)
}

func (s *Subnet) giveBack(held credit) {
	if c := held.channel; c != nil {
		l := &c.lanes[held.lane]
		l.classes[held.class].used -= held.size
		if c.load -= held.size; l.waiting > 0 {
			s.poke(c)
		}
	}
}

// forward takes a packet whose head has come through a switch to its next channel.
func (s *Subnet) forward(p *Packet, in *channel) {
	out := s.inside[in.to]
	if out == nil || out == in {
		if out = s.choose(in.to, p.To); out == nil {
			s.lose(p, NoRoute, in)
			return
		}
		if out.climbs && !in.climbs {
			p.class++
		}
	}
	// A faster link must not overtake the packet's own tail.
	if start := p.tail - out.timeFor(p); start.after(s.now) {
		s.add(start, ready, out, p)
	} else {
		s.enqueue(p, out)
	}
}

// finish has a packet that is crossing its last channel land.
func (s *Subnet) finish(p *Packet, c *channel) {
	if c.load -= p.cost(); c.leavesAdapter(p) && c.to != p.To { // two adapters back to back
		s.lose(p, NoRoute, c)
		return
	}
	f := p.flow
	s.add(p.tail+s.adapterLatency(f.Port)+s.adapterLatency(p.To)+ticksOf(p.Delay), landed, nil, p)
	if p.Unordered && p.inLine {
		f.leave(p)
		s.handOver(f)
	}
}

func (s *Subnet) adapterLatency(port fabric.Node) ticks { return s.reverse(s.exits[port][0]).latency }

func (s *Subnet) reverse(c *channel) *channel {
	if there := &s.channels[2*c.link]; there != c {
		return there
	}
	return &s.channels[2*c.link+1]
}
