// Package direct is the short cut for success: a poster executes its own request,
// in place of the daemon, when both ends belong to one user on one machine.
//
// It runs the same checks as the daemon. If any of them fails it changes nothing,
// and the request goes to the daemon, so errors and retries exist only there.
package direct

import (
	"sync/atomic"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/memreg"
)

const (
	// maxMessage bounds how long one request takes, and so how long a revocation waits.
	maxMessage = 4 << 20
	// packetsPerStint does the same for a list of requests.
	packetsPerStint = 64
	// lookAhead is how many messages early their cache lines are fetched.
	lookAhead = 4
	// claimAttempts bounds the races for a shared receive that one request may lose.
	claimAttempts = 8
)

// Lane executes one queue pair's requests. The caller serialises all calls.
// A post is a Begin and, if that succeeds, calls to Execute and an End.
type Lane struct {
	hub    *Hub
	num    ib.QPN
	shared *ring.QPShared
	memory memreg.Domain

	sendQueue ring.QueueID
	route     route
	refused   uint32 // a route that could not be set up

	stintEnd   uint64 // in packets
	delivering bool   // it holds the lock on the peer's completion queue
	urgent     bool   // one of the completions that it has put there is solicited
	outrun     bool   // another poster claimed its shared receive first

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
	if p := &to.plans[opcode%opcodes]; p.receives {
		sys.Prefetch(to.recvCQ.Address(0), l.buffer+l.step, 0)
	} else if p.Kind == wire.Write {
		sys.Prefetch(uintptr(remoteAddr)+l.shift, 0, 0)
	}
	if atomic.LoadUint64(&shared.Progress.Sent) != position {
		return false // earlier requests are still with the daemon
	}
	shared.Enter()
	l.stintEnd = shared.Progress.Packets + packetsPerStint
	return true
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

// Execute performs r and reports true, or leaves it and all after it to the daemon.
func (l *Lane) Execute(r *ring.Request) bool {
	to, progress := &l.route, &l.shared.Progress
	if progress.Packets >= l.stintEnd {
		l.End()
		l.shared.Enter()
		l.stintEnd = progress.Packets + packetsPerStint
	}
	if l.shared.Gate() != to.Number || atomic.LoadUint64(&progress.Sent) != r.Position ||
		r.Flags&ib.SendSignaled != 0 && !to.sendCQ.HasRoom() {
		return false
	}
	p := &to.plans[r.Opcode%opcodes]
	var length uint64
	var done bool
	if p.receives {
		length, done = l.deliver(r, p)
	} else {
		length, done = l.move(r, p)
	}
	if !done {
		return false
	}
	sys.Release64(&progress.Sent, r.Position+1)
	if p.receives {
		if c := to.recvCQ.Next(); c != nil {
			c.Queue = to.RecvQueue
			rules.Received(c, &l.receive, p.Kind, length, p.Imm, r.Imm, r.Flags&ib.SendSolicited != 0)
			l.urgent = l.urgent || r.Flags&ib.SendSolicited != 0
			to.recvCQ.Publish(&progress.Received)
		}
		// Buffers are usually posted at even steps, and a wrong guess costs little.
		sys.Prefetch(to.recvCQ.Address(lookAhead), l.buffer+lookAhead*l.step, to.receiveAddress(l.receive.Position+2*lookAhead))
	}
	sys.Release64(&progress.Packets, progress.Packets+rules.Packets(length, to.MTU))
	sys.Release64(&progress.Bytes, progress.Bytes+length)
	if r.Flags&ib.SendSignaled != 0 {
		l.signal(r, length)
	}
	return true
}

// deliver moves a message that consumes one of the peer's receives.
func (l *Lane) deliver(r *ring.Request, p *plan) (length uint64, done bool) {
	to := &l.route
	if !l.delivering {
		// Locking between the data and its completion would make their cache misses take turns.
		to.recvCQ.mu.Lock()
		l.delivering = true
	}
	if !to.recvCQ.HasRoom() {
		return 0, false
	}
	if to.SRQ.Offset == 0 {
		if !to.receives.Get(l.shared.Progress.Received, &l.receive) {
			return 0, false
		}
		return l.move(r, p)
	}
	for range claimAttempts {
		if !to.sharedReceives.Peek(&l.receive) || to.sharedReceives.CrossesLimit(&l.receive) {
			break
		}
		l.outrun = false
		if length, done = l.move(r, p); !l.outrun {
			return length, done
		}
	}
	return 0, false
}

// claim makes the shared receive that was peeked at this lane's. It comes after
// every check and before the copy. If the copy fails, or the poster dies, the
// daemon finds the receive from what is noted here.
func (l *Lane) claim() bool {
	progress := &l.shared.Progress
	sys.Release64(&progress.Claim, l.receive.Position)
	sys.Release64(&progress.ClaimFor, progress.Received+1)
	l.outrun = !l.route.sharedReceives.Claim(&l.receive, l.route.RecvQueue)
	return !l.outrun
}

func (l *Lane) signal(r *ring.Request, length uint64) {
	if l.delivering {
		l.finishDelivering() // nobody holds two of these locks
	}
	cq := l.route.sendCQ
	cq.mu.Lock()
	if c := cq.Next(); c != nil {
		c.Queue = l.sendQueue
		rules.Sent(c, r, length)
		cq.Publish(&l.shared.Progress.Completions)
	}
	cq.mu.Unlock()
	cq.Notify(false)
}
