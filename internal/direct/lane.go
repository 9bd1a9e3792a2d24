// Package direct is the short cut for success: a poster executes its own request,
// in place of the daemon, when both ends belong to one user on one machine.
//
// It runs the same checks as the daemon. If any of them fails it changes nothing,
// and the request goes to the daemon, so errors and retries exist only there.
//
// A poster may be stopped at any instruction, and find on waking that the daemon has ended its
// sys.Lease. So each request takes effect by one store that the lease checks: a receive's
// completion, a write's final word, or an atomic. Without that store, the request goes to the daemon.
package direct

import (
	"sync/atomic"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// maxMessage bounds how long one request takes, and so how long a revocation waits.
	maxMessage = 4 << 20
	// maxPrivateMessage is that for a peer's private memory, which the daemon would have to copy twice.
	maxPrivateMessage = 64 << 20
	// packetsPerStint does the same for a list of requests.
	packetsPerStint = 64
	// plainMessage is where the copy costs more than the way to it.
	plainMessage = 64 << 10
	cacheLine    = 64
	// lookAhead is how many messages early their cache lines are fetched.
	lookAhead = 8
	// claimAttempts bounds the races for a shared receive that one request may lose.
	claimAttempts = 8
)

// Lane executes one queue pair's requests. The caller serialises all calls.
// A post is a Begin and, if that succeeds, its requests and an End.
type Lane struct {
	hub    *Hub
	num    ib.QPN
	shared *ring.QPShared
	memory memreg.Domain

	sendQueue ring.QueueID
	route     route
	refused   uint32 // a route that could not be set up

	written, stride uintptr // of the last plain write
	stintEnd        uint64  // in packets
	delivering      bool    // it holds the lock on the peer's completion queue
	urgent          bool    // one of the completions that it has put there is solicited

	shift        uintptr // from the last remote address to its mapping here
	buffer, step uintptr // the last receive buffer, and how far it was from the one before

	// Storage that the data path reuses.
	local, remote []memreg.Span
	receive       ring.Receive
	inline        []byte
	original      [rules.AtomicSize]byte
}

// Reset forgets the route. Completions go to sendQueue from now on.
func (l *Lane) Reset(sendQueue ring.QueueID) {
	l.hub.release(&l.route)
	l.sendQueue = sendQueue
}

// Begin reports whether the lane may execute the request at position, which has
// this opcode and remote address.
func (l *Lane) Begin(position uint64, opcode ib.Opcode, remoteAddr uint64) bool {
	shared, to := l.shared, &l.route
	gate := shared.Gate()
	if gate == 0 || gate != to.Number && !l.findRoute(gate) {
		return false
	}
	// The peer polls on the cache lines that the request will probably store to, and
	// taking them from its core lasts longer than all the checks.
	switch opcode {
	case ib.OpSend:
		sys.Prefetch(to.recvCQ.Address(0), l.buffer+l.step, 0)
		if to.SRQ.Offset == 0 {
			sys.PrefetchRead(to.receives.Address(shared.Progress.Received)) // the peer has just posted beside it
		}
	case ib.OpRDMAWrite:
		sys.Prefetch(uintptr(remoteAddr)+l.shift, 0, 0)
	}
	if atomic.LoadUint64(&shared.Progress.Sent) != position {
		return false // earlier requests are still with the daemon
	}
	l.beginStint()
	return true
}

func (l *Lane) beginStint() {
	l.shared.Enter()
	l.stintEnd = l.shared.Progress.Packets + packetsPerStint
}

func (l *Lane) findRoute(gate uint32) bool {
	if gate == l.refused {
		return false
	}
	if err := l.hub.attach(&l.route, l.num); err != nil {
		l.refused = gate
		return false
	}
	return true
}

// End ends what Begin began.
func (l *Lane) End() {
	if l.delivering {
		l.finishDelivering()
	}
	l.shared.Leave()
}

func (l *Lane) finishDelivering() {
	cq := l.route.recvCQ
	cq.mu.Unlock()
	cq.Notify(l.urgent)
	l.delivering, l.urgent = false, false
}

// mayExecute reports whether the request at position is still this lane's. It comes
// before any look at the peer's memory.
func (l *Lane) mayExecute(position uint64) bool {
	return l.shared.Gate() == l.route.Number && l.shared.Progress.Sent == position && l.shared.Progress.Packets < l.stintEnd
}

// count accounts for the request at position, whose data has moved.
func (l *Lane) count(position, length uint64) {
	progress := &l.shared.Progress
	sys.Release64(&progress.Packets, progress.Packets+rules.Packets(length, l.route.MTU))
	sys.Release64(&progress.Bytes, progress.Bytes+length)
	sys.Release64(&progress.Sent, position+1)
}

// countFetch is count for data that came the other way.
func (l *Lane) countFetch(position, length uint64) {
	progress, packets := &l.shared.Progress, rules.Packets(length, l.route.MTU)
	l.stintEnd -= min(l.stintEnd, packets)
	sys.Release64(&progress.FetchedPackets, progress.FetchedPackets+packets)
	sys.Release64(&progress.FetchedBytes, progress.FetchedBytes+length)
	sys.Release64(&progress.Sent, position+1)
}

// startDelivering locks the peer's completion queue before any data moves. Locking
// between the data and its completion would make their cache misses take turns.
func (l *Lane) startDelivering() {
	if !l.delivering {
		l.route.recvCQ.mu.Lock()
		l.delivering = true
	}
}

// peek finds the oldest shared receive, unless taking that must raise an event.
func (l *Lane) peek() bool {
	q := &l.route.sharedReceives
	return q.Peek(&l.receive) && !q.CrossesLimit(&l.receive)
}

// claim makes the shared receive that was peeked at this lane's. It comes after
// every check and before the copy. If the copy fails, or the poster dies, the
// daemon finds the receive from what is noted here.
func (l *Lane) claim() bool {
	progress := &l.shared.Progress
	sys.Release64(&progress.Claim, l.receive.Position)
	sys.Release64(&progress.ClaimFor, progress.Received+1)
	return l.route.sharedReceives.Claim(&l.receive, l.route.RecvQueue)
}

// CanSignal reports whether there is room for the completion of the request at position.
func (l *Lane) CanSignal(position uint64) bool {
	return l.mayExecute(position) && l.route.sendCQ.HasRoom()
}

// Signal completes a request that has been performed.
func (l *Lane) Signal(wrid, position uint64, opcode ib.Opcode, length uint64) {
	if l.delivering {
		l.finishDelivering() // nobody holds two of these locks
	}
	cq := l.route.sendCQ
	cq.mu.Lock()
	if cq.HasRoom() {
		c := cq.Next()
		c.Queue = l.sendQueue
		rules.Sent(c, wrid, position, opcode, length)
		cq.Publish(&l.shared.Progress.Completions)
	} else {
		cq.Overrun() // another goroutine took the room
	}
	cq.mu.Unlock()
	cq.Notify(false)
}
