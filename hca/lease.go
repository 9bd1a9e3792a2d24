package hca

import (
	"math/rand/v2"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// lease is the daemon's side of a sys.Lease: one process's permission to store to one client's
// memory. It lasts while that process has a lane to the client, or until the process is fenced.
type lease struct {
	ctl.Lease
	owner *client
	pid   int
	word  *uint64
	lanes map[*lane]struct{}
	fence *fence // nil until a poster has kept the daemon waiting
}

// fence is how far the daemon has got with the two steps that end a sys.Lease.
type fence struct {
	interruption *sys.Interruption
	cleared      bool // this is the second step
	nextTry      time.Duration
	obstacle     error
}

// leases are those on one arena.
type leases struct {
	byPID     map[int]*lease
	freeSlots []uint32
}

// leaseFor returns the lease under which pid may post to the client, or nil if it may not for now.
func (cl *client) leaseFor(pid int) *lease {
	all := &cl.arena.leases
	if ls := all.byPID[pid]; ls != nil {
		if ls.fence != nil {
			return nil
		}
		return ls
	}
	slot := uint32(len(all.byPID))
	if last := len(all.freeSlots) - 1; last >= 0 {
		slot, all.freeSlots = all.freeSlots[last], all.freeSlots[:last]
	} else if slot == ring.MaxLeases {
		return nil
	}
	ls := &lease{
		Lease: ctl.Lease{Number: rand.Uint64()&^sys.LeaseClosing | 1<<63, Slot: slot},
		owner: cl, pid: pid, word: cl.arena.LeaseWord(slot), lanes: map[*lane]struct{}{},
	}
	sys.Store64(ls.word, ls.Number)
	all.byPID[pid] = ls
	return ls
}

// remove takes a lane off the lease, which ends with its last.
func (ls *lease) remove(l *lane) {
	delete(ls.lanes, l)
	if l.lease = nil; len(ls.lanes) == 0 {
		all := &ls.owner.arena.leases
		sys.Store64(ls.word, 0)
		delete(all.byPID, ls.pid)
		all.freeSlots = append(all.freeSlots, ls.Slot)
	}
}

// fence goes as far as it can, without waiting, to end a lease whose posters do not leave.
func (a *adapter) fence(ls *lease) {
	if ls.fence == nil && !a.beginFence(ls) {
		return
	}
	f := ls.fence
	for a.now >= f.nextTry {
		var done bool
		done, f.obstacle = f.interruption.Step()
		switch {
		case !done:
			f.nextTry = a.now + latestCheck/2
		case !f.cleared:
			sys.Store64(ls.word, 0)
			f.interruption, f.cleared = sys.Interrupt(ls.pid), true
		default:
			a.endLease(ls)
			return
		}
	}
}

// beginFence reports false if the posters have left meanwhile.
func (a *adapter) beginFence(ls *lease) bool {
	var posters []poster
	for l := range ls.lanes {
		if !a.revoke(l) {
			posters = l.appendPoster(posters)
		}
	}
	if len(posters) == 0 {
		return false
	}
	for l := range ls.lanes {
		l.from.SpoilCanary()
	}
	sys.Store64(ls.word, ls.Number|sys.LeaseClosing)
	ls.fence = &fence{interruption: sys.Interrupt(ls.pid)}
	a.await(nil, "taking back a direct lane", posters, func() { a.endLease(ls) })
	return true
}

// endLease ends the lanes of a lease, whose posters have left or can do no harm.
func (a *adapter) endLease(ls *lease) {
	for l := range ls.lanes {
		a.touch(l.from) // so that it gets a new lane
		if posters := l.appendPoster(nil); len(posters) > 0 {
			a.abandon(posters[0])
		} else {
			a.discard(l)
		}
	}
}

// abandon gives a lane's receiver back to the daemon. The sender has to wait for its
// poster, who alone knows whether the request that it was at took effect.
func (a *adapter) abandon(p poster) {
	l := p.lane
	// A client that posts to itself is stopped as a whole, and its own ring is still the poster's.
	if l.to.client != l.from.client {
		l.recoverRing()
		l.reclaimReceiver(l.from.Progress.Load())
		l.to.in = nil
		a.schedule(l.to)
	}
	l.owner, l.abandonedAt = abandoned, p.mark
	l.lease.remove(l)
	l.from.client.user.log.Debug("fenced a process that stayed in a post", "pid", l.from.client.pid, "qp", l.from.num)
	a.barriers = append(a.barriers, &barrier{posters: []poster{p}, then: func() { a.discard(l) }, since: a.now, patient: true})
}

// recoverRing finishes a completion that a fenced process has published in the
// receiver's queue. Its next stores, which count and announce that, may go to scratch memory.
func (l *lane) recoverRing() {
	cq := l.to.recvCQ
	index, found := cq.producers[l.from.client]
	if !found {
		return
	}
	if queue, sequence, found := cq.directory.Recover(index); found {
		for other := range l.lease.lanes { // they share the ring
			if other.to.ids.Recv == queue {
				other.recovered = sequence + 1
			}
		}
	}
	if max(l.from.Progress.Load().Received, l.recovered) != l.start.Received {
		cq.writer.WakeAll()
	}
}
