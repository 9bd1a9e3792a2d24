package hca

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/ctl"
)

const (
	// A poster does not say when it leaves, so the loop looks, ever less often.
	soonestCheck = 20 * time.Microsecond
	latestCheck  = 20 * time.Millisecond
	// fenceAfter is longer than any copy, so the poster is probably stopped. If it
	// is only slow, fencing it costs it a request through the daemon.
	fenceAfter    = 100 * time.Millisecond
	complainAfter = time.Second
)

// poster is one piece of work that was in progress on a direct lane.
type poster struct {
	lane *lane
	mark uint64
}

func (l *lane) appendPoster(posters []poster) []poster {
	if l.owner == daemon {
		return posters
	}
	if mark, busy := l.from.Busy(); busy && !l.from.client.dead {
		return append(posters, poster{l, mark})
	}
	return posters
}

func (p poster) left() bool {
	q := p.lane.from
	if q.gone || q.client.dead {
		return true
	}
	mark, _ := q.Busy()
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
	patient    bool // it waits for a poster that has been fenced, and keeps nobody else waiting
}

// cleared reports whether the operation can go on as far as p is concerned. A fenced poster
// still uses the memory of its own process, whose calls must therefore wait for it.
func (b *barrier) cleared(p poster) bool {
	return p.left() || p.lane.owner == abandoned && !b.patient && (b.owner == nil || b.owner.pid != p.lane.from.client.pid)
}

// await calls then, at once or later, when all of the posters have left, died or been fenced.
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
		b.posters = slices.DeleteFunc(b.posters, b.cleared)
		if len(b.posters) == 0 {
			a.pass(i)
			continue
		}
		if a.now-b.since >= fenceAfter && a.fencePosters(b) {
			a.settle()
			i = 0 // earlier barriers may have waited for the same posters
			continue
		}
		i++
	}
}

// fencePosters reports whether it has ended a lease.
func (a *adapter) fencePosters(b *barrier) (ended bool) {
	for _, p := range b.posters {
		// The daemon's own process is evidently running.
		if ls := p.lane.lease; ls != nil && ls.pid != os.Getpid() {
			a.fence(ls)
			ended = ended || p.lane.lease == nil
			a.complain(b, p)
		}
	}
	return ended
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

func (a *adapter) complain(b *barrier, p poster) {
	ls := p.lane.lease
	if b.complained || a.now-b.since < complainAfter || ls == nil || ls.fence == nil {
		return
	}
	b.complained = true
	why := cmp.Or(ls.fence.obstacle, errors.New("one of its threads is blocked in the kernel"))
	p.lane.from.explain(ctl.BadClient, fmt.Errorf(
		"%s has to wait for pid %d, which is in the middle of a post and cannot be fenced: %w; continue or end that process",
		b.purpose, ls.pid, why))
}

// nextBarrierCheck returns when to look at the barriers again, or 0 if there are none.
func (a *adapter) nextBarrierCheck() time.Duration {
	if len(a.barriers) == 0 {
		return 0
	}
	youngest := a.now - a.barriers[len(a.barriers)-1].since
	return a.now + min(max(youngest/2, soonestCheck), latestCheck)
}
