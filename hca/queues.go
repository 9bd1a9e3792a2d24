package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// requestsPerTurn bounds the work that needs no packet, such as a flush, which a
// client could otherwise feed for ever.
const requestsPerTurn = 1024

// queues is how far the daemon has got in a queue pair's work queues. While a
// poster owns a lane, the lane's Progress knows better.
type queues struct {
	ids                       ctl.QueueIDs
	nextSend, sendCompletions uint64
	nextRecv, recvCompletions uint64

	// A poster claimed the shared receive at inheritedAt, and did not complete it.
	inherited   bool
	inheritedAt uint64
	lastReached bool // EventQPLastWQEReached has been raised
}

func (a *adapter) newQueues() queues {
	return queues{ids: ctl.QueueIDs{Send: ring.QueueID(a.newHandle()), Recv: ring.QueueID(a.newHandle())}}
}

// The four methods below make a queuePair the qp.Queues of its machine.

func (q *queuePair) NextSend(r *ring.Request) bool {
	if !q.out.withDaemon() || !q.mayTakeMore() {
		return false
	}
	if b := &q.client.adapter.batch; b.sender == q && !b.next(r) || b.sender != q && !q.Send.Get(q.nextSend, r) {
		return false
	}
	q.nextSend++
	return true
}

func (q *queuePair) NextRecv(r *ring.Receive) bool {
	switch {
	case !q.in.withDaemon():
		return false
	case q.srq != nil:
		return q.takeShared(r)
	}
	if q.machine.State() == ib.StateErr && !q.mayTakeMore() || !q.Recv.Get(q.nextRecv, r) {
		return false
	}
	q.nextRecv++
	return true
}

func (q *queuePair) CompleteSend(c ring.Completion) {
	a := q.client.adapter
	c.Queue = q.ids.Send
	q.home.counts.completions[c.Status]++
	a.staged = append(a.staged, stagedCompletion{c, q.sendCompletions, q.sendCQ, nil})
	q.sendCompletions++
}

func (q *queuePair) CompleteRecv(c ring.Completion) {
	a := q.client.adapter
	c.Queue = q.ids.Recv
	q.home.counts.completions[c.Status]++
	a.staged = append(a.staged, stagedCompletion{c, q.recvCompletions, q.recvCQ, q})
	q.recvCompletions++
}

func (q *queuePair) mayTakeMore() bool {
	a := q.client.adapter
	if a.taken++; a.taken > requestsPerTurn {
		a.schedule(q)
		return false
	}
	return true
}

// stagedCompletion is a completion that the loop has not yet made visible.
type stagedCompletion struct {
	ring.Completion
	sequence uint64
	cq       *completionQueue
	receiver *queuePair // nil for a send
}

// publish makes the staged completions visible, in order, and wakes each reader once.
func (a *adapter) publish() {
	for i := 0; i < len(a.staged); i++ { // an overrun stages more
		s := &a.staged[i]
		switch cq := s.cq; {
		case cq.overrun:
		case cq.directory.Full() || !cq.writer.Push(&s.Completion, &s.sequence):
			cq.fail()
		default:
			if !cq.news {
				a.announced = append(a.announced, cq)
			}
			cq.news, cq.urgent = true, cq.urgent || s.Urgent()
		}
	}
	// A lane opens just before this. A solicited completion of its poster's may have
	// woken the reader already, who could not poll it until these were there.
	sys.Fence()
	for i := range a.staged {
		if q := a.staged[i].receiver; q != nil && !q.in.withDaemon() && q.in.from.Progress.Urged() {
			q.recvCQ.urgent = true
		}
	}
	for _, cq := range a.announced {
		cq.writer.Announce(cq.urgent)
		cq.news, cq.urgent = false, false
	}
	a.staged, a.announced = emptied(a.staged), emptied(a.announced)
}
