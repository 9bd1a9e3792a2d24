package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
)

// flushPerTurn bounds a flush, which a client could otherwise feed for ever.
const flushPerTurn = 1024

// queues is how far the daemon has got in a queue pair's work queues. While a
// poster owns a lane, the lane's Progress knows better.
type queues struct {
	ids                       ctl.QueueIDs
	nextSend, sendCompletions uint64
	nextRecv                  uint64
}

func (a *adapter) newQueues() queues {
	return queues{ids: ctl.QueueIDs{Send: ring.QueueID(a.newHandle()), Recv: ring.QueueID(a.newHandle())}}
}

// The four methods below make a queuePair the qp.Queues of its machine.

func (q *queuePair) NextSend(r *ring.Request) bool {
	if !q.mayTake(q.out) || !q.Send.Get(q.nextSend, r) {
		return false
	}
	q.nextSend++
	return true
}

func (q *queuePair) NextRecv(r *ring.Receive) bool {
	if !q.mayTake(q.in) || !q.Recv.Get(q.nextRecv, r) {
		return false
	}
	q.nextRecv++
	return true
}

func (q *queuePair) CompleteSend(c ring.Completion) {
	a := q.client.adapter
	c.Queue = q.ids.Send
	a.staged = append(a.staged, stagedCompletion{c, q.sendCompletions, q.sendCQ})
	q.sendCompletions++
}

func (q *queuePair) CompleteRecv(c ring.Completion) {
	a := q.client.adapter
	c.Queue = q.ids.Recv
	a.staged = append(a.staged, stagedCompletion{c, c.Position, q.recvCQ})
}

// mayTake reports whether the daemon may take from the queue that l also serves.
func (q *queuePair) mayTake(l *lane) bool {
	if a := q.client.adapter; len(a.staged) >= flushPerTurn && q.machine.State() == ib.StateErr {
		a.schedule(q)
		return false
	}
	return l == nil || l.owner == daemon
}
