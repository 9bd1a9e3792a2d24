// Package subnet is what lies between ports: links, switches and their subnet manager, packet by packet.
//
// Like package qp it does no I/O, and has no goroutine, lock or clock. Its owner serialises
// all calls, and lets time pass with [Subnet.Run], from which alone it is called back.
//
// Switches cut through, and only payload takes time on a link. So on an idle path a
// message takes its adapters' latency + size / bandwidth, however many links it crosses.
package subnet

import (
	"time"

	"github.com/softhca/softhca/internal/fabric"
)

// Owner hears what becomes of packets. Each ends with one call of Arrived or Lost.
type Owner interface {
	// Crosses is asked as p begins to cross a watched link. It may change p's Delay and
	// Unordered, and loses p by reporting false.
	Crosses(p *Packet, link int) bool
	Arrived(p *Packet)
	Lost(p *Packet, why Loss, link int)
}

// Loss is why a packet did not arrive.
type Loss uint8

// The losses. Each comes with a link: the one that the packet was to cross, or for NoRoute the last that it did.
const (
	LinkDown Loss = iota
	NoRoute
	Refused // by Owner.Crosses
)

// Subnet is a fabric at work.
type Subnet struct {
	fabric   *fabric.Fabric
	owner    Owner
	channels []channel    // two for each link, in the order of its ends
	exits    [][]*channel // by node
	inside   []*channel   // by node: what all of a shared switch's traffic crosses
	tables   tables
	untimed  bool

	agenda
	until  time.Duration // the last that was passed to Run
	queued uint64        // packets ever, which gives their order
	weight int           // of the packets in flight
	parked []*Flow       // wait for that to fall
}

// New returns a subnet whose links are all up, at time now.
func New(f *fabric.Fabric, owner Owner, now time.Duration) *Subnet {
	s := &Subnet{
		fabric: f, owner: owner, channels: make([]channel, 2*len(f.Links)), until: now, untimed: true,
		exits: make([][]*channel, f.Nodes()), inside: make([]*channel, f.Nodes()),
	}
	s.now = ticksOf(now)
	for i, l := range f.Links {
		for side, from := range l.Ends {
			c := &s.channels[2*i+side]
			*c = s.newChannel(i, from, l.Ends[1-side], l.Speed)
			s.exits[from] = append(s.exits[from], c)
		}
		s.untimed = s.untimed && l.Speed == fabric.Speed{}
	}
	for n := fabric.Node(len(f.Ports)); int(n) < f.Nodes(); n++ {
		if rate := f.Switch(n).Shared; rate > 0 && len(s.exits[n]) > 0 {
			c := s.newChannel(s.exits[n][0].link, n, n, fabric.Speed{Rate: rate})
			s.inside[n] = &c
		}
	}
	s.orient()
	s.route()
	return s
}

// IsInstant reports whether no link takes any time.
func (s *Subnet) IsInstant() bool { return s.untimed }

// Now returns the time that the subnet has reached.
func (s *Subnet) Now() time.Duration {
	return s.until - (ticksOf(s.until) - s.now).duration()
}

// Next returns when something next happens, if anything does.
func (s *Subnet) Next() (time.Duration, bool) {
	when, pending := s.next()
	return s.until + (when - ticksOf(s.until)).duration(), pending
}

// Run lets time pass up to until, and reports false if its budget of events ran out before that.
func (s *Subnet) Run(until time.Duration, budget int) bool {
	s.until = until
	end := ticksOf(until)
	if s.untimed { // or endless traffic would stop its clock
		s.now = end
	}
	for ; budget > 0; budget-- {
		e, due := s.take(end)
		if !due {
			s.now = end
			return true
		}
		switch e.kind {
		case freed:
			s.serve(e.channel)
		case reached:
			s.forward(e.packet, e.channel)
		case ready:
			s.enqueue(e.packet, e.channel)
		case landed:
			s.land(e.packet)
		}
	}
	return false
}

// SetLinks takes links up or down, and has the subnet manager route anew. What waits for a link that is down is lost.
func (s *Subnet) SetLinks(links []int, up bool) {
	for _, link := range links {
		for side := range 2 {
			c := &s.channels[2*link+side]
			c.up = up
			s.poke(c)
		}
	}
	if len(links) > 0 {
		s.route()
	}
}

// Watch says whether the owner is asked about each packet that crosses a link.
func (s *Subnet) Watch(link int, on bool) {
	s.channels[2*link].watched, s.channels[2*link+1].watched = on, on
}

// LinkOf returns a port's link, if it has one.
func (s *Subnet) LinkOf(port fabric.Node) (link int, linked bool) {
	if len(s.exits[port]) == 0 {
		return 0, false
	}
	return s.exits[port][0].link, true
}

// Link says whether a link is up, and what it has carried.
func (s *Subnet) Link(link int) fabric.LinkStatus {
	there, back := &s.channels[2*link], &s.channels[2*link+1]
	return fabric.LinkStatus{Up: there.up, From: [2]fabric.Traffic{there.traffic, back.traffic}}
}
