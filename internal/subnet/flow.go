package subnet

import (
	"time"

	"github.com/softhca/softhca/internal/fabric"
)

// These bound the memory that a long latency or delay can tie up.
const (
	maxFlying = 4096      // packets of one flow
	maxWeight = 512 << 20 // of all packets: their payloads, and packetWeight for each
	// packetWeight is about what a packet's owner keeps for it.
	packetWeight = 512
)

// Packet belongs to its owner, who sets the exported fields and may reuse it once it has arrived or been lost.
type Packet struct {
	To    fabric.Node // a port; one that comes back to its own takes its turn on that one's link, and goes no further
	Size  int         // bytes of payload
	Level uint8       // the service level
	// Delay is added to its latency.
	Delay time.Duration
	// Unordered lets it arrive out of its flow's order.
	Unordered bool
	Cargo     any

	flow           *Flow
	ahead, behind  *Packet // in its flow
	inLine, landed bool    // the first says that it is in that order

	next   *Packet // in its queue
	number uint64
	since  ticks // when it joined that
	tail   ticks // when the last of it reaches where it is
	lane   int
	class  int
	held   credit
}

// Source has packets for a port to take when its link is ready for them.
type Source interface {
	// NextPacket returns nil if there is none. It is then not asked again until Subnet.Wake.
	NextPacket() *Packet
}

// Flow is packets from one port that arrive in order, whichever ways they take: an adapter
// holds back those that have overtaken others.
type Flow struct {
	Source Source
	Port   fabric.Node // must have a link
	Level  uint8       // of the packets to come, for whose lane it waits

	next            *Flow // in its lane
	awake, full     bool
	earliest, final *Packet
	flying          int
}

// HasRoom reports whether a flow may have another packet in flight.
func (s *Subnet) HasRoom(f *Flow) bool { return f.flying < maxFlying && s.weight < maxWeight }

// Wake has a flow take turns with its port's others, until its source has no more.
func (s *Subnet) Wake(f *Flow) {
	if f.awake {
		return
	}
	c := s.exits[f.Port][0]
	l := &c.lanes[s.laneOf(f.Level)]
	if f.awake, f.next = true, nil; l.firstFlow == nil {
		l.firstFlow = f
	} else {
		l.lastFlow.next = f
	}
	l.lastFlow = f
	s.poke(c)
}

// Send queues a packet ahead of those that sources have yet to give. The flow should have room.
func (s *Subnet) Send(f *Flow, p *Packet) {
	p.flow, p.lane, p.class, p.held, p.tail, p.landed = f, s.laneOf(p.Level), 0, credit{}, s.now, false
	f.flying++
	s.weight += packetWeight + p.Size
	if p.inLine = !p.Unordered; p.inLine {
		f.join(p)
	}
	s.enqueue(p, s.exits[f.Port][0])
}

func (s *Subnet) laneOf(level uint8) int { return s.fabric.LaneOf[level%fabric.ServiceLevels] }

// refill has one packet wait in an adapter's lane, if any of its flows has one.
func (s *Subnet) refill(l *lane) {
	for l.firstFlow != nil && l.classes[0].first == nil {
		f := l.firstFlow
		l.firstFlow, f.awake = f.next, false
		switch {
		case f.flying >= maxFlying:
			f.full = true
		case !s.HasRoom(f):
			f.awake, s.parked = true, append(s.parked, f)
		default:
			if p := f.Source.NextPacket(); p != nil {
				s.Send(f, p)
				s.Wake(f)
			}
		}
	}
}

func (f *Flow) join(p *Packet) {
	if p.ahead, p.behind = f.final, nil; f.final == nil {
		f.earliest = p
	} else {
		f.final.behind = p
	}
	f.final = p
}

func (f *Flow) leave(p *Packet) {
	if !p.inLine {
		return
	}
	if p.inLine = false; p.ahead == nil {
		f.earliest = p.behind
	} else {
		p.ahead.behind = p.behind
	}
	if p.behind == nil {
		f.final = p.ahead
	} else {
		p.behind.ahead = p.ahead
	}
}

// land hands a packet over, once all that are ahead of it have been.
func (s *Subnet) land(p *Packet) {
	if p.landed = true; p.inLine {
		s.handOver(p.flow)
		return
	}
	s.retire(p)
	s.owner.Arrived(p)
}

func (s *Subnet) handOver(f *Flow) {
	for p := f.earliest; p != nil && p.landed; p = f.earliest {
		s.retire(p)
		s.owner.Arrived(p)
	}
}

func (s *Subnet) lose(p *Packet, why Loss, c *channel) {
	f := p.flow
	c.traffic.Lost++
	s.giveBack(p.held)
	s.retire(p)
	s.owner.Lost(p, why, c.link)
	s.handOver(f)
}

// retire makes room for other packets.
func (s *Subnet) retire(p *Packet) {
	f := p.flow
	f.leave(p)
	if f.flying--; f.full {
		f.full = false
		s.Wake(f)
	}
	if s.weight -= packetWeight + p.Size; len(s.parked) > 0 && s.weight < maxWeight/8*7 {
		for _, waiting := range s.parked {
			waiting.awake = false
			s.Wake(waiting)
		}
		s.parked = nil
	}
}
