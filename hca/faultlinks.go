package hca

import (
	"fmt"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fault"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/udp"
)

const (
	// shortestPhase is the least real time for which a flapping link stays up or down.
	shortestPhase = 10 * time.Millisecond
	// reroutingShare keeps rerouting for flaps to one part in so many of the loop's time.
	reroutingShare = 4
)

func (a *adapter) checkFlap(r *rule) error {
	if least := shortestPhase / time.Duration(a.config.Slowdown); min(r.Down, r.Up) < least {
		return errs.Invalid("down and up must each be at least %v, since every change reroutes the fabric", least)
	}
	return nil
}

func (a *adapter) startOutage(r *rule) {
	r.phase.fire = func() {
		a.flip(r)
		a.settle()
	}
	a.flip(r)
}

// flip takes a rule's links down or lets them up, and plans the next change.
func (a *adapter) flip(r *rule) {
	if r.holding && r.Spent() {
		a.endRules([]*rule{r}, func() {})
		return
	}
	began := spin.Now()
	a.hold(r, !r.holding)
	if a.reviewLinks(r.links, func() {}); r.Kind != fault.Flap {
		return
	}
	if r.holding {
		a.retries.set(&r.phase, a.clock+r.Down)
		return
	}
	// Only the time up gives way: a longer outage could fail a connection that should survive.
	least := 2 * (spin.Now() - began) * time.Duration(reroutingShare*len(a.faults.onLinks)) / time.Duration(a.config.Slowdown)
	if r.Up < least && !r.slowed {
		r.slowed = true
		a.config.Logger.Warn("a link flaps more slowly than its rule says, since rerouting takes so long", "rule", r.Text, "up", least)
	}
	a.retries.set(&r.phase, a.clock+max(r.Up, least))
}

// hold counts a rule among those that keep its links down, or no longer.
func (a *adapter) hold(r *rule, down bool) {
	change := -1
	if r.holding = down; down {
		change = 1
		r.Struck++
	}
	for _, link := range r.links {
		a.outages[link] += change
	}
}

// holder returns a rule that keeps a link down, or nil.
func (a *adapter) holder(link int) *rule {
	for _, r := range a.faults.onLinks {
		if r.holding && r.hasLink(link) {
			return r
		}
	}
	return nil
}

// portHolder returns a rule that keeps a port down, or nil.
func (a *adapter) portHolder(p *port) *rule {
	if link, linked := a.subnet.LinkOf(p.node); linked {
		return a.holder(link)
	}
	return nil
}

func (r *rule) hasLink(link int) bool {
	_, found := slices.BinarySearch(r.links, link)
	return found
}

// loseForNoPath explains a packet that has no route, with each rule that may have a part in that.
func (a *adapter) loseForNoPath(q *queuePair, to *port, p *qp.Packet) {
	cause, why := udp.Unreachable, noPath(q.port, to)
	for _, r := range a.faults.onLinks {
		if r.holding {
			cause, why = udp.InjectedLoss, fmt.Errorf("%w; %v holds links down", why, r)
		}
	}
	q.lost(cause, p, why)
}

// partitionBetween returns a rule that separates two ports, or nil. It counts that as a strike.
// A nil port is on the network.
func (a *adapter) partitionBetween(p, other *port) *rule {
	for _, r := range a.faults.partitions {
		if r.ports.has(p) != r.ports.has(other) {
			r.Struck++
			return r
		}
	}
	return nil
}
