package hca

import (
	"cmp"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/words"
)

// claimAttempts bounds the races with posters that the daemon may lose for one
// message, after which it answers that no receive was ready.
const claimAttempts = 64

type sharedQueue struct {
	ring.SharedQueue
	client *client
	handle uint32
	layout ring.SRQLayout
	room   extent
	pd     *protectionDomain
	qps    int
	limit  uint32
	posted postedQueue // in strict mode
}

func (cl *client) createSRQ(c *call, request ctl.CreateSRQ) error {
	pd, err := cl.pd(request.PD)
	err = cmp.Or(err, checkRange("MaxWR", request.Depth, 1, maxQPWR), checkRange("MaxSGE", request.SGE, 0, maxSGE),
		checkCount("shared receive queues", len(cl.srqs), maxSRQ))
	if err != nil {
		return err
	}
	s := &sharedQueue{client: cl, pd: pd, layout: ring.SRQLayout{Depth: uint32(request.Depth), SGE: uint32(max(request.SGE, 1))}}
	if s.room, err = cl.arena.take(s.layout.Size()); err != nil {
		return err
	}
	s.layout.Offset = s.room.offset
	s.SharedQueue, s.handle = cl.arena.SRQ(s.layout), cl.adapter.newHandle()
	cl.srqs[s.handle] = s
	pd.srqs++
	return c.reply(ctl.SRQ{Layout: s.layout, Handle: s.handle, Slots: s.Geometry(cl.arena.Arena)})
}

func (cl *client) srq(handle uint32) (*sharedQueue, error) {
	return lookup(cl.srqs, "shared receive queue", handle)
}

func (cl *client) limitSRQ(c *call, request ctl.SRQLimit) error {
	s, err := cl.srq(request.Handle)
	if err != nil {
		return err
	}
	if err := checkRange("Limit", request.Limit, 0, int64(s.layout.Depth)); err != nil {
		return err
	}
	s.arm(uint32(request.Limit))
	return c.reply()
}

func (s *sharedQueue) arm(limit uint32) {
	s.limit = limit
	s.SetLimit(limit)
}

func (cl *client) querySRQ(c *call, request ctl.Handle) error {
	s, err := cl.srq(request.Handle)
	if err != nil {
		return err
	}
	return c.reply(ctl.SRQLimit{Handle: s.handle, Limit: int64(s.limit)})
}

func (cl *client) destroySRQ(c *call, request ctl.Handle) error {
	s, err := cl.srq(request.Handle)
	if err != nil {
		return err
	}
	if s.qps > 0 {
		return errs.New(syscall.EBUSY, "it is still used by %s, which must be closed first", words.Counted(s.qps, "queue pair"))
	}
	if cl.strict != nil {
		cl.strict.endAll(&s.posted)
	}
	delete(cl.srqs, s.handle)
	cl.withdrawEvents(fromSRQ, s.handle)
	s.pd.srqs--
	cl.arena.give(s.room)
	return c.reply()
}

// take claims the oldest receive. Posters leave to the daemon the one that crosses the limit.
func (s *sharedQueue) take(r *ring.Receive, claimant ring.QueueID) bool {
	for range claimAttempts {
		if !s.Peek(r) {
			return false
		}
		if s.Claim(r, claimant) {
			if s.Behind(r) < s.limit {
				s.arm(0)
				s.client.raise(event{kind: ib.EventSRQLimitReached, object: s.handle})
			}
			return true
		}
	}
	return false
}

// waiting returns how many receives the queue holds.
func (s *sharedQueue) waiting() int {
	var r ring.Receive
	if !s.Peek(&r) {
		return 0
	}
	return int(min(s.Behind(&r)+1, s.layout.Depth))
}

// takeShared is NextRecv for a queue pair with a shared receive queue, which is never flushed.
func (q *queuePair) takeShared(r *ring.Receive) bool {
	if q.inherited {
		q.inherited = false
		if q.srq.Claimed(q.inheritedAt, q.ids.Recv, r) {
			return true
		}
	}
	if q.machine.State() != ib.StateErr {
		return q.srq.take(r, q.ids.Recv)
	}
	if !q.lastReached {
		q.lastReached = true
		q.client.raise(event{kind: ib.EventQPLastWQEReached, object: uint32(q.num)})
	}
	return false
}

// returnShared completes any shared receive that q holds, before q is reset or closed.
// The client discards that completion, and so frees the receive's slot.
func (q *queuePair) returnShared() {
	if _, holding := q.machine.InHand(); q.srq != nil && (holding > 0 || q.inherited) {
		q.lastReached = true
		q.machine.Fail(ib.StatusWRFlushErr)
		q.machine.Flush()
	}
}
