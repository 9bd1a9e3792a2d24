package subnet_test

import (
	"math"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/subnet"
)

const mtu = 4096

// world is a subnet on virtual time, and its owner.
type world struct {
	testing.TB
	*subnet.Subnet
	fabric  *fabric.Fabric
	spare   []*subnet.Packet
	lost    map[subnet.Loss]int
	crosses func(p *subnet.Packet, link int) bool
}

// stream sends a number of bytes, and counts what arrives.
type stream struct {
	subnet.Flow
	w                      *world
	to                     fabric.Node
	left, arrived, missing int // bytes
	sent, expected         int // packets
	overtaken              int
	done                   func()
}

// cargo numbers a stream's packets.
type cargo struct {
	stream *stream
	number int
}

func newWorld(t testing.TB, preset string) *world { return newWorldAt(t, preset, 0) }

func newWorldAt(t testing.TB, preset string, now time.Duration) *world {
	t.Helper()
	file, err := fabric.Load(preset)
	if err != nil {
		t.Fatal(err)
	}
	w := &world{TB: t, fabric: file.Fabric, lost: map[subnet.Loss]int{}}
	w.Subnet = subnet.New(file.Fabric, w, now)
	return w
}

func (w *world) stream(from, to, level int) *stream {
	s := &stream{w: w, to: fabric.Node(to)}
	s.Flow = subnet.Flow{Source: s, Port: fabric.Node(from), Level: uint8(level)}
	return s
}

func (s *stream) send(bytes int) *stream {
	s.left, s.missing = s.left+bytes, s.missing+bytes
	s.w.Wake(&s.Flow)
	return s
}

func (s *stream) NextPacket() *subnet.Packet {
	if s.left == 0 {
		return nil
	}
	w := s.w
	if len(w.spare) == 0 {
		w.spare = append(w.spare, &subnet.Packet{Cargo: new(cargo)})
	}
	p := w.spare[len(w.spare)-1]
	w.spare = w.spare[:len(w.spare)-1]
	*p.Cargo.(*cargo) = cargo{s, s.sent}
	p.To, p.Size, p.Level, p.Delay, p.Unordered = s.to, min(s.left, mtu), s.Level, 0, false
	s.left -= p.Size
	s.sent++
	return p
}

func (w *world) Crosses(p *subnet.Packet, link int) bool { return w.crosses(p, link) }

func (w *world) Arrived(p *subnet.Packet) {
	c := p.Cargo.(*cargo)
	s := c.stream
	if c.number < s.expected {
		s.overtaken++
	}
	s.expected = max(s.expected, c.number+1)
	s.arrived += p.Size
	w.end(p)
}

func (w *world) Lost(p *subnet.Packet, why subnet.Loss, _ int) {
	w.lost[why]++
	w.end(p)
}

func (w *world) end(p *subnet.Packet) {
	s := p.Cargo.(*cargo).stream
	w.spare = append(w.spare, p)
	if s.missing -= p.Size; s.missing == 0 && s.done != nil {
		s.done()
	}
}

func (w *world) pass(d time.Duration) { w.Run(w.Now()+d, math.MaxInt) }

// settle returns how long it takes until nothing more happens.
func (w *world) settle() time.Duration {
	began := w.Now()
	for when, busy := w.Next(); busy; when, busy = w.Next() {
		w.Run(when, math.MaxInt)
	}
	return w.Now() - began
}

// shares returns what part of a link's rate each of some endless streams gets, once queues have filled.
func (w *world) shares(streams ...*stream) (shares []float64) {
	rate := w.fabric.Links[0].Speed.Rate / 8 // bytes a nanosecond
	const packets = 4800
	span := time.Duration(packets * mtu / rate)
	for _, s := range streams {
		s.send(math.MaxInt / 2)
	}
	w.pass(span / 10)
	for _, s := range streams {
		s.arrived = 0
	}
	w.pass(span)
	for _, s := range streams {
		shares = append(shares, float64(s.arrived)/(packets*mtu))
	}
	return shares
}

// wantShares allows for the packets that the ends of the measurement cut.
func (w *world) wantShares(streams []*stream, want ...float64) {
	w.Helper()
	for i, got := range w.shares(streams...) {
		if s := streams[i]; math.Abs(got-want[i%len(want)]) > 0.001 || s.overtaken > 0 {
			w.Errorf("%d to %d gets %.4f of a link, with %d packets overtaken; want %.4f", s.Port, s.to, got, s.overtaken, want[i%len(want)])
		}
	}
}

// pairs makes a stream from each host in the list to the one after it.
func (w *world) pairs(hosts ...int) (streams []*stream) {
	for i := 0; i < len(hosts); i += 2 {
		streams = append(streams, w.stream(hosts[i], hosts[i+1], 0))
	}
	return streams
}

// allToAll has each port send to each other.
func (w *world) allToAll(bytes int) (streams []*stream) {
	n := len(w.fabric.Ports)
	for from := range n {
		for step := 1; step < n; step++ {
			streams = append(streams, w.stream(from, (from+step)%n, from).send(bytes))
		}
	}
	return streams
}

func (w *world) wantAll(streams []*stream, bytes int) {
	w.Helper()
	for _, s := range streams {
		if s.arrived != bytes || s.overtaken > 0 {
			w.Fatalf("%d to %d: %d B of %d arrived, and %d packets were overtaken; losses: %v", s.Port, s.to, s.arrived, bytes, s.overtaken, w.lost)
		}
	}
}

func (w *world) links(name string) []int {
	w.Helper()
	links, err := w.fabric.FindLinks(name)
	if err != nil {
		w.Fatal(err)
	}
	return links
}

func (w *world) hops() (hops uint64) {
	for link := range w.fabric.Links {
		status := w.Link(link)
		hops += status.From[0].Packets + status.From[1].Packets
	}
	return hops
}

// rebuilt follows a change to the fabric.
func (w *world) rebuilt() *world {
	w.Subnet = subnet.New(w.fabric, w, 0)
	return w
}
