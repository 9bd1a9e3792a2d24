package hca

import (
	"maps"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/subnet"
)

const (
	// eventsPerTurn keeps the subnet from holding the loop for more than about 100 µs.
	eventsPerTurn = 512
	// oversleep is about how late the kernel ends a timed sleep.
	oversleep = 60 * time.Microsecond
)

// model is what takes packets through the subnet one by one, while something needs that.
// Otherwise a whole message goes straight to its queue pair.
type model struct {
	subnet   *subnet.Subnet
	modelled bool
	// clock is the time of transports and links: now over the slowdown, or less while the subnet is behind.
	clock, began time.Duration
	retries      timers // on that clock
	pace         pace
	delayed      int // parcels that a fault holds back
	spare        [parcelSizes][]*parcel
	outages      []int // by link: the faults that hold it down
}

func (a *adapter) startModel() {
	a.clock = a.now / time.Duration(a.config.Slowdown)
	a.began, a.outages = a.clock, make([]int, len(a.config.fabric.Links))
	a.subnet = subnet.New(a.config.fabric, a, a.clock)
	a.modelled, a.pace.timer.fire = a.needsModel(), a.judgePace
}

func (a *adapter) needsModel() bool {
	return a.config.timed || a.config.Strict || a.faults.needPackets()
}

// draining reports whether the subnet is to take no more from queue pairs, or steady traffic would never
// let it empty. That waits for delayed parcels, which would otherwise hold up everyone.
func (a *adapter) draining() bool { return !a.needsModel() && a.delayed == 0 }

// setTime takes in a reading of the clock.
func (a *adapter) setTime(now time.Duration) {
	if a.now = now; !a.config.timed {
		a.clock = now
	}
}

// runSubnet lets the subnet catch up with the clock, and reports whether it has more to do at once.
func (a *adapter) runSubnet() (behind bool) {
	behind = !a.subnet.Run(a.now/time.Duration(a.config.Slowdown), eventsPerTurn)
	a.clock = a.subnet.Now()
	a.settle()
	if _, busy := a.subnet.Next(); !busy && !a.needsModel() {
		a.setModelled(false, func() {})
	}
	return behind
}

// setModelled calls then once the change holds for every queue pair.
func (a *adapter) setModelled(on bool, then func()) {
	a.modelled = on
	qps := slices.Collect(maps.Values(a.qps))
	for _, q := range qps {
		q.machine.SetBurst(a.burst())
	}
	a.quiesce(nil, "changing the faults", qps, func() {
		for _, q := range qps {
			a.reconsider(q)
		}
		then()
	})
}

func (a *adapter) burst() uint64 {
	if a.modelled {
		return 0
	}
	return burst
}

// nextOnClock returns when, in real time, a transport or the subnet next needs the loop, or 0.
func (a *adapter) nextOnClock() time.Duration {
	const farOff = 24 * time.Hour // nearer than a slowed time-out that would overflow
	slowdown := time.Duration(a.config.Slowdown)
	wake := min(a.retries.next(), (a.now+farOff)/slowdown) * slowdown
	if when, busy := a.subnet.Next(); busy {
		wake = earlier(wake, max(min(when, (a.now+farOff)/slowdown)*slowdown-oversleep, 1))
	}
	return wake
}
