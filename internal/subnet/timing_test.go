package subnet_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/fabric"

	"github.com/softhca/softhca/internal/fit"
)

// pingPong returns half a round trip in nanoseconds. The rounds are enough to show single picoseconds.
func (w *world) pingPong(a, b, size int) float64 {
	const rounds = 500
	ping, pong, left := w.stream(a, b, 0), w.stream(b, a, 0), rounds
	ping.done = func() { pong.send(size) }
	pong.done = func() {
		if left--; left > 0 {
			ping.send(size)
		}
	}
	ping.send(size)
	return float64(w.settle()) / (2 * rounds)
}

// fit returns the latency in nanoseconds and the Gb/s of the line of least squares through a sweep.
func (w *world) fit(a, b int) (latency, rate float64) {
	var line fit.Line
	for size := 1; size <= 64<<10; size *= 4 {
		line.Add(size, w.pingPong(a, b, size))
	}
	latency, perByte := line.Solve()
	return latency, 8 / perByte
}

func (w *world) wantFit(a, b int, latency time.Duration, rate float64) {
	w.Helper()
	// A packet's time is rounded to a picosecond.
	if gotLatency, gotRate := w.fit(a, b); math.Abs(gotLatency-float64(latency)) > 0.002 || math.Abs(gotRate/rate-1) > 2e-5 {
		w.Errorf("%s: the fit gives %.4f ns and %.5f Gb/s; want %v and %v", w.fabric.Name, gotLatency, gotRate, latency, rate)
	}
}

func TestPingPongGivesBackEachPreset(t *testing.T) {
	for _, preset := range []struct {
		name    string
		lane    float64
		latency time.Duration
	}{
		{"sdr", 2, 5000}, {"ddr", 4, 2500}, {"qdr", 8, 1300}, {"fdr10", 10, 700},
		{"fdr", 13.64, 700}, {"edr", 25, 500}, {"hdr", 50, 500}, {"ndr", 100, 500},
	} {
		for _, width := range []int{1, 4, 8, 12} {
			newWorld(t, fmt.Sprintf("crossbar:hosts=2,link=%s%dx", preset.name, width)).wantFit(0, 1, preset.latency, preset.lane*float64(width))
		}
	}
	newWorld(t, "crossbar:link=7Gbps/33us").wantFit(0, 1, 33*time.Microsecond, 7)
}

func TestOnlySwitchLatencyGrowsWithDistance(t *testing.T) {
	for preset, switches := range map[string]time.Duration{"bus:hosts=16": 1, "fattree:hosts=16,radix=4": 5, "mesh:dims=4x4": 7, "torus:dims=4x4": 3} {
		newWorld(t, preset+",link=qdr4x").wantFit(0, 15, 1300, 32)
		newWorld(t, preset+",link=qdr4x,switch_latency=3us").wantFit(0, 15, 1300+switches*3000, 32)
	}
	newWorld(t, "crossbar:link=qdr4x,switch_latency=3us").wantFit(1, 1, 1300, 32)
}

func TestTheSlowestLinkSetsTheRate(t *testing.T) {
	w := newWorld(t, "crossbar:hosts=3,link=qdr4x")
	w.fabric.Links[1].Speed = fabric.Speed{Rate: 8, Latency: 2700}
	w = w.rebuilt()
	for _, s := range w.pairs(0, 1, 1, 0) {
		s.send(100 * mtu)
		// At a slow link's end the rest of the first packet still has to come, or of the last to leave.
		if got, want := w.settle(), time.Duration(2000+100*mtu); got != want {
			t.Errorf("%d to %d took %v; want %v", s.Port, s.to, got, want)
		}
	}
}

func TestTheClockMayWrap(t *testing.T) {
	const wrap = math.MaxInt64 / 1000
	newWorldAt(t, "crossbar:link=sdr4x", wrap-20*time.Millisecond).wantFit(0, 1, 5000, 8)
}

func TestStaticRoutesCollideAndAdaptiveOnesRecover(t *testing.T) {
	const tree = "fattree:hosts=8,radix=4,link=edr4x"
	apart, colliding := []int{0, 2, 1, 3, 4, 6, 5, 7}, []int{0, 2, 1, 4}
	w := newWorld(t, tree)
	w.wantShares(w.pairs(apart...), 1)
	w = newWorld(t, tree)
	w.wantShares(w.pairs(colliding...), 0.5)
	w = newWorld(t, tree+",routing=adaptive")
	w.wantShares(w.pairs(colliding...), 1)
	w = newWorld(t, tree+",routing=adaptive")
	w.wantShares(w.pairs(apart...), 1)
}

// across has each host send to the one that is half the fabric away.
func (w *world) across() (streams []*stream) {
	n := len(w.fabric.Ports)
	for host := range n {
		streams = append(streams, w.stream(host, (host+n/2)%n, 0))
	}
	return streams
}

func TestATaperDividesTheBisection(t *testing.T) {
	for preset, share := range map[string]float64{
		"fattree:hosts=8": 1, "fattree:hosts=8,taper=2": 0.5, "fattree:hosts=64": 1, "fattree:hosts=64,taper=2": 0.5,
		"fattree:hosts=16,radix=4": 1, "fattree:hosts=54,radix=6": 1, "crossbar:hosts=8": 1, "bus:hosts=8": 0.125,
	} {
		t.Run(preset, func(t *testing.T) {
			w := newWorld(t, preset)
			w.wantShares(w.across(), share)
		})
	}
}

func TestLanesShareALinkByWeight(t *testing.T) {
	for _, second := range []int{0, 1} { // at the sender's port, and at the switch
		w := newWorld(t, "crossbar:hosts=3,lanes=3:1")
		w.wantShares([]*stream{w.stream(0, 2, 0), w.stream(second, 2, 1)}, 0.75, 0.25)
	}
	w := newWorld(t, "crossbar:hosts=3,lanes=3:1")
	w.wantShares([]*stream{w.stream(0, 2, 1)}, 1)
	w = newWorld(t, "crossbar:hosts=4,lanes=3:1")
	w.wantShares([]*stream{w.stream(0, 3, 0), w.stream(1, 3, 0), w.stream(2, 3, 1)}, 0.375, 0.375, 0.25)
}

// A stream that shares only its first link with a congested one is held up with it, unless it has another lane.
func TestCongestionSpreadsWithinALane(t *testing.T) {
	w := newWorld(t, "crossbar:hosts=6,lanes=1:1")
	if shares := w.shares(w.pairs(0, 4, 1, 4, 2, 4, 3, 4, 0, 5)...); shares[4] > 0.25 {
		t.Errorf("the shares are %v", shares)
	}
	w = newWorld(t, "crossbar:hosts=6,lanes=1:1")
	w.wantShares(append(w.pairs(0, 4, 1, 4, 2, 4, 3, 4), w.stream(0, 5, 1)), 0.25, 0.25, 0.25, 0.25, 0.75)
}
