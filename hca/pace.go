package hca

import (
	"fmt"
	"time"

	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/wire"
)

const (
	judgePaceEvery = time.Second
	warnOfPaceOnce = time.Minute
	// wakeUps is about what it takes to wake the daemon for a request, and a program for its arrival. The daemon sees neither.
	wakeUps = 60 * time.Microsecond
)

// pace watches whether the daemon keeps up with its fabric's clock.
type pace struct {
	fabric.Pace
	judged fabric.Pace
	warned time.Duration // 0 for never
	timer  timer
}

// moment is a time on the fabric's clock, and in reality.
type moment struct{ clock, real time.Duration }

// beginning returns the moment of a message that q begins. One with none in flight before it has waited for wake-ups.
func (q *queuePair) beginning(kind wire.Kind) moment {
	a := q.client.adapter
	if sends, _ := q.machine.InHand(); sends == 1 && !kind.IsResponse() {
		return moment{a.clock, a.now - wakeUps}
	}
	return moment{a.clock, a.now}
}

// notePace takes in a message that has just arrived.
func (a *adapter) notePace(began moment) {
	if a.subnet.IsInstant() {
		return
	}
	modelled, took := a.clock-began.clock, (a.now-began.real)/time.Duration(a.config.Slowdown)
	a.pace.Modelled += modelled
	a.pace.Late += max(took-modelled, 0)
	if a.pace.timer.when == 0 {
		a.timers.set(&a.pace.timer, a.now+judgePaceEvery)
	}
}

func (a *adapter) judgePace() {
	p := &a.pace
	recent := p.Since(p.judged)
	if p.judged = p.Pace; !recent.Behind() || p.warned != 0 && a.now-p.warned < warnOfPaceOnce {
		return
	}
	p.warned = a.now
	a.config.Logger.Warn("the daemon cannot keep up with its fabric, so times measured on it are too long",
		"messages_took", fmt.Sprintf("%.1f times as long as modelled", 1+float64(recent.Late)/float64(recent.Modelled)),
		"remedy", fmt.Sprint("--slowdown ", recent.Enough(a.config.Slowdown)))
}
