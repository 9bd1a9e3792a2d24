package hca

import (
	"fmt"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/ctl"
)

const (
	// A poster does not say when it leaves, so the loop looks, ever less often.
	soonestCheck = 20 * time.Microsecond
	latestCheck  = 20 * time.Millisecond
	// complainAfter is far longer than any copy, so the poster must be stopped.
	complainAfter = time.Second
)

// poster is one piece of work that was in progress on a direct lane.
type poster struct {
	qp   *queuePair
	mark uint64
}

func (l *lane) appendPoster(posters []poster) []poster {
	if l.owner == daemon {
		return posters
	}
	if mark, busy := l.from.Busy(); busy && !l.from.client.dead {
		return append(posters, poster{l.from, mark})
	}
	return posters
}

func (p poster) left() bool {
	if p.qp.gone || p.qp.client.dead {
		return true
	}
	mark, _ := p.qp.Busy()
	return mark != p.mark
}

// barrier is an operation that waits for posters. The loop goes on meanwhile.
type barrier struct {
	owner      *client // whose objects the operation needs; may be nil
	purpose    string
	posters    []poster
	then       func()
	since      time.Duration
	complained bool
}

// await calls then, at once or later, when all of the posters have left or died.
func (a *adapter) await(owner *client, purpose string, posters []poster, then func()) {
	if len(posters) == 0 {
		then()
		return
	}
	a.barriers = append(a.barriers, &barrier{owner: owner, purpose: purpose, posters: posters, then: then, since: a.now})
}

func (a *adapter) passBarriers() {
	for i := 0; i < len(a.barriers); {
		b := a.barriers[i]
		if b.posters = slices.DeleteFunc(b.posters, poster.left); len(b.posters) > 0 {
			a.complain(b)
			i++
			continue
		}
		a.pass(i)
	}
}

// passBarriersOf ends the waiting operations of a client that has no lanes any more.
func (a *adapter) passBarriersOf(owner *client) {
	owned := func(b *barrier) bool { return b.owner == owner }
	for i := slices.IndexFunc(a.barriers, owned); i >= 0; i = slices.IndexFunc(a.barriers, owned) {
		a.pass(i)
	}
}

func (a *adapter) pass(i int) {
	b := a.barriers[i]
	a.barriers = slices.Delete(a.barriers, i, i+1)
	b.then()
	a.settle()
}

func (a *adapter) complain(b *barrier) {
	if !b.complained && a.now-b.since >= complainAfter {
		b.complained = true
		q := b.posters[0].qp
		q.explain(ctl.BadClient, fmt.Errorf(
			"%s has to wait for pid %d, which is stopped in the middle of a post; continue or end that process",
			b.purpose, q.client.pid))
	}
}

// nextBarrierCheck returns when to look at the barriers again, or 0 if there are none.
func (a *adapter) nextBarrierCheck() time.Duration {
	if len(a.barriers) == 0 {
		return 0
	}
	youngest := a.now - a.barriers[len(a.barriers)-1].since
	return a.now + min(max(youngest/2, soonestCheck), latestCheck)
}
