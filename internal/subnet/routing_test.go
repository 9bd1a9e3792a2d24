package subnet_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/subnet"
)

var shapes = []string{"bus:hosts=6", "fattree:hosts=16,radix=4", "mesh:dims=4x4", "torus:dims=5x5", "torus:dims=12", "hypercube:hosts=16"}

func everyShape(t *testing.T, test func(*world)) {
	for _, preset := range shapes {
		for _, routing := range []string{",routing=static", ",routing=adaptive,lanes=2:1"} {
			t.Run(preset+routing, func(t *testing.T) { test(newWorld(t, preset+routing)) })
		}
	}
}

func TestFullBuffersLoseNothingAndNeverDeadlock(t *testing.T) {
	everyShape(t, func(w *world) {
		streams := w.allToAll(20 * mtu)
		w.settle()
		w.wantAll(streams, 20*mtu)
	})
}

func TestLinksMayFailUnderTraffic(t *testing.T) {
	everyShape(t, func(w *world) {
		dice := rand.New(rand.NewPCG(1, 2))
		streams := w.allToAll(10 * mtu)
		for range 40 {
			w.SetLinks([]int{dice.IntN(len(w.fabric.Links))}, dice.IntN(3) > 0)
			w.pass(time.Microsecond)
		}
		w.settle()
		for _, s := range streams {
			if s.missing != 0 || s.overtaken > 0 {
				w.Fatalf("%d to %d: %d B neither arrived nor were lost, and %d packets were overtaken", s.Port, s.to, s.missing, s.overtaken)
			}
		}
		// No credit has leaked, and exactly the ports that are still joined reach each other.
		streams = w.allToAll(10 * mtu)
		w.settle()
		for _, s := range streams {
			if reaches := w.Reaches(s.Port, s.to); s.missing != 0 || (s.arrived == 10*mtu) != reaches || (s.arrived == 0) == reaches {
				w.Fatalf("%d to %d: %d B arrived, %d B are missing, and Reaches gives %v", s.Port, s.to, s.arrived, s.missing, reaches)
			}
		}
	})
}

func TestTheManagerRoutesAroundAFailure(t *testing.T) {
	w := newWorld(t, "fattree:hosts=8,radix=4")
	spine := func() string { return w.fabric.NodeName(w.Trace(0, 2).Hops[1].To) }
	first := spine()
	w.SetLinks(w.links("leaf0:"+first), false)
	if route := w.Trace(0, 2); spine() == first || len(route.Hops) != 4 || route.Hops[1].Choices != 1 {
		t.Errorf("the route is %+v", route)
	}
	w.wantShares(w.pairs(0, 2, 1, 3), 0.5)
	w.SetLinks(w.links("leaf0:"+first), true)
	if spine() != first || w.Trace(0, 2).Hops[1].Choices != 2 {
		t.Errorf("once the link is back, the route is %+v", w.Trace(0, 2))
	}
	w.SetLinks(w.links("leaf1"), false)
	if w.Reaches(0, 2) || w.Reaches(2, 2) || !w.Reaches(0, 4) {
		t.Error("the hosts of a dead switch are reached, or others are not")
	}
}

func TestAdaptersBackToBack(t *testing.T) {
	w := newWorld(t, "crossbar:hosts=3,link=ddr4x")
	w.fabric.Switches, w.fabric.Links = nil, []fabric.Link{{Ends: [2]fabric.Node{0, 1}, Speed: w.fabric.Links[0].Speed}}
	w.rebuilt().wantFit(0, 1, 2500, 16)
	w.stream(0, 2, 0).send(1)
	if w.settle(); w.lost[subnet.NoRoute] != 1 || w.Reaches(0, 2) || w.Reaches(2, 0) || len(w.Trace(1, 0).Hops) != 1 {
		t.Errorf("the losses towards a port with no link are %v", w.lost)
	}
}

func TestAWatchedLinkLosesDelaysAndReorders(t *testing.T) {
	w := newWorld(t, "crossbar:link=sdr4x")
	w.Watch(1, true)
	w.crosses = func(p *subnet.Packet, _ int) bool {
		number := p.Cargo.(*cargo).number
		if p.Unordered = number == 5; number == 2 || number == 5 {
			p.Delay = time.Duration(number) * time.Millisecond
		}
		return number != 7
	}
	s := w.stream(0, 1, 0).send(10 * mtu)
	for _, want := range []int{2, 2, 8, 8, 8, 9} {
		if w.pass(time.Millisecond); s.arrived != want*mtu {
			t.Errorf("by %v, %d packets have arrived; want %d", w.Now(), s.arrived/mtu, want)
		}
	}
	if s.overtaken != 1 || w.lost[subnet.Refused] != 1 || w.Link(1).From[1].Lost != 1 {
		t.Errorf("%d were overtaken, and the losses are %v and %+v", s.overtaken, w.lost, w.Link(1))
	}
}

func TestALongLatencyTiesUpBoundedMemory(t *testing.T) {
	w := newWorld(t, "crossbar:hosts=64,link=400Gbps/1s")
	streams := w.across()
	for _, s := range streams {
		s.send(5000 * mtu)
	}
	w.pass(time.Second / 2)
	flying := 0
	for _, s := range streams {
		flying += s.sent * mtu
	}
	if flying > 512<<20 {
		t.Errorf("%d MiB are in flight", flying>>20)
	}
	w.settle()
	w.wantAll(streams, 5000*mtu)
}

func TestAllToAllAmong1024Hosts(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a million streams")
	}
	w := newWorld(t, "fattree:hosts=1024")
	streams := w.allToAll(mtu)
	w.settle()
	w.wantAll(streams, mtu)
}

func TestCarryingAllocatesNothing(t *testing.T) {
	w := newWorld(t, "fattree:hosts=16,radix=4,routing=adaptive")
	w.shares(w.across()...)
	if n := testing.AllocsPerRun(10, func() { w.pass(20 * time.Microsecond) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkPacketHops(b *testing.B) {
	for _, preset := range []string{"fattree:hosts=64,taper=2", "fattree:hosts=1024", "fattree:hosts=1024,routing=adaptive", "torus:dims=8x8x8"} {
		b.Run(preset, func(b *testing.B) {
			w := newWorld(b, preset)
			for from, to := range rand.New(rand.NewPCG(1, 2)).Perm(len(w.fabric.Ports)) {
				w.stream(from, to, 0).send(1 << 60)
			}
			for b.Loop() {
				w.pass(10 * time.Microsecond)
			}
			b.ReportMetric(float64(w.hops())/b.Elapsed().Seconds()/1e6, "Mhops/s")
		})
	}
}

func BenchmarkRouting(b *testing.B) {
	for _, preset := range []string{"fattree:hosts=1024", "fattree:hosts=4096", "torus:dims=16x16x16"} {
		b.Run(preset, func(b *testing.B) {
			w := newWorld(b, preset)
			for b.Loop() {
				w.rebuilt()
			}
		})
	}
}
