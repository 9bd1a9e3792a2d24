// Package direct is the short cut for success: a poster executes its own request,
// in place of the daemon, when both ends belong to one user on one machine.
//
// It runs the same checks as the daemon. If any of them fails it changes nothing,
// and the request goes to the daemon, so errors and retries exist only there.
package direct

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/memreg"
)

const (
	// maxMessage bounds how long a post call takes, and so how long a revocation waits.
	maxMessage = 4 << 20
	// lookAhead is how many messages early their cache lines are fetched.
	lookAhead = 4
)

// Lane executes one queue pair's requests. The caller serialises all calls.
type Lane struct {
	hub    *Hub
	num    ib.QPN
	shared *ring.QPShared
	memory memreg.Domain
	sendCQ *Producer

	sendQueue ring.QueueID
	route     route
	refused   uint32 // a route that could not be set up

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

// Anticipate starts to fetch the cache lines that a request will probably store to.
// The peer polls on them, and taking them from its core lasts longer than all the checks.
func (l *Lane) Anticipate(opcode ib.Opcode, remoteAddr uint64) {
	switch p := &l.route.plans[opcode%opcodes]; {
	case p.receives:
		sys.Prefetch(0, l.route.recvCQ.Address(0), l.buffer+l.step)
	case p.Kind == wire.Write:
		sys.Prefetch(0, 0, uintptr(remoteAddr)+l.shift)
	}
}

// Execute performs r and reports true, or changes nothing and reports false.
func (l *Lane) Execute(r *ring.Request) bool {
	shared, to := l.shared, &l.route
	progress := &shared.Progress
	gate := shared.Gate()
	if gate == 0 || atomic.LoadUint64(&progress.Sent) != r.Position {
		return false // earlier requests are still with the daemon
	}
	if gate != to.Number && !l.findRoute(gate) {
		return false
	}
	p := &to.plans[r.Opcode%opcodes]
	signaled := r.Flags&ib.SendSignaled != 0

	shared.Enter()
	if shared.Gate() != to.Number || atomic.LoadUint64(&progress.Sent) != r.Position || signaled && !l.sendCQ.HasRoom() {
		shared.Leave()
		return false
	}
	if p.receives {
		// Locking between the data and its completion would make their cache misses take turns.
		to.recvCQ.mu.Lock()
	}
	length, done := uint64(0), !p.receives || to.receives.Get(progress.Received, &l.receive) && to.recvCQ.HasRoom()
	if done {
		if length = l.moveSimple(r, p); length == 0 {
			length, done = l.moveAny(r, p.Kind)
		}
	}
	if done {
		sys.Release64(&progress.Packets, progress.Packets+rules.Packets(length, to.MTU))
		sys.Release64(&progress.Bytes, progress.Bytes+length)
		sys.Release64(&progress.Sent, r.Position+1)
	}
	if p.receives {
		l.finishReceive(r, p, length, done)
	}
	if done && signaled {
		c := ring.Completion{Queue: l.sendQueue}
		rules.FillSent(&c, r, length)
		l.sendCQ.mu.Lock()
		l.sendCQ.Push(&c, &progress.Completions)
		l.sendCQ.mu.Unlock()
		l.sendCQ.Announce(false)
	}
	shared.Leave()
	return done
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

// finishReceive completes the peer's receive if the message was placed, and unlocks its queue.
func (l *Lane) finishReceive(r *ring.Request, p *plan, length uint64, placed bool) {
	to, received := &l.route, &l.shared.Progress.Received
	if !placed {
		to.recvCQ.mu.Unlock()
		return
	}
	c := ring.Completion{Queue: to.RecvQueue}
	rules.FillReceived(&c, &l.receive, p.Kind, length, p.Imm, r.Imm, r.Flags&ib.SendSolicited != 0)
	to.recvCQ.Push(&c, received)
	// The receiver's core holds the lines that coming messages need. Buffers are
	// usually posted at even steps, and a wrong guess costs little.
	sys.Prefetch(to.receives.Address(*received+2*lookAhead), to.recvCQ.Address(lookAhead), l.buffer+lookAhead*l.step)
	to.recvCQ.mu.Unlock()
	to.recvCQ.Announce(c.Solicited)
}

// moveSimple does the usual case, one mapped piece at each end, and returns its
// length. It returns 0 for any other case.
func (l *Lane) moveSimple(r *ring.Request, p *plan) uint64 {
	here := r.Inline
	if len(r.SGList) == 1 {
		here = l.memory.LocalBytes(&r.SGList[0], p.localRight)
	}
	if !p.simple || len(here) == 0 || len(here) > maxMessage {
		return 0
	}
	var there []byte
	if p.Kind != wire.Send {
		there = l.route.memory.RemoteBytes(&r.Remote, uint64(len(here)), p.remoteRight)
		l.shift = uintptr(unsafe.Pointer(unsafe.SliceData(there))) - uintptr(r.Remote.Addr)
	} else if list := l.receive.SGList; len(list) > 0 {
		there = l.route.memory.LocalBytes(&list[0], ib.AccessLocalWrite)
		buffer := uintptr(unsafe.Pointer(unsafe.SliceData(there)))
		l.buffer, l.step = buffer, buffer-l.buffer
	}
	if len(there) < len(here) {
		return 0
	}
	if there = there[:len(here)]; p.Kind == wire.ReadRequest {
		here, there = there, here
	}
	memreg.CopyBytes(there, here)
	return uint64(len(here))
}

func (l *Lane) moveAny(r *ring.Request, kind wire.Kind) (length uint64, done bool) {
	length, err := l.route.check(r)
	return length, err == nil && length <= maxMessage && l.resolve(r, kind, length) && l.move(r, kind)
}

// resolve checks the memory at both ends.
func (l *Lane) resolve(r *ring.Request, kind wire.Kind, length uint64) bool {
	var err error
	if len(r.Inline) > 0 {
		// A Span of the caller's bytes would force them onto the heap.
		l.inline = append(l.inline[:0], r.Inline...)
		l.local = append(l.local[:0], memreg.Bytes(l.inline))
	} else if l.local, err = l.memory.Local(l.local[:0], r.SGList, 0, length, rules.LocalRight(kind)); err != nil {
		return false
	}

	if kind != wire.Send {
		l.remote, err = l.route.memory.Remote(l.remote[:0], r.Remote, length, 0, length, rules.RemoteRight(kind))
		return err == nil
	}
	if length > rules.Length(l.receive.SGList) {
		return false
	}
	l.remote, err = l.route.memory.Local(l.remote[:0], l.receive.SGList, 0, length, ib.AccessLocalWrite)
	return err == nil
}

func (l *Lane) move(r *ring.Request, kind wire.Kind) bool {
	switch {
	case !rules.Fetches(kind):
		return memreg.Copy(l.remote, l.local) == nil
	case kind == wire.ReadRequest:
		return memreg.Copy(l.local, l.remote) == nil
	case !l.remote[0].Mapped():
		return false // only the daemon can order atomics on private memory
	}
	original, err := rules.Atomic(kind, &l.remote[0], r.Compare, r.Operand)
	binary.NativeEndian.PutUint64(l.original[:], original)
	l.remote[0] = memreg.Bytes(l.original[:])
	return err == nil && memreg.Copy(l.local, l.remote) == nil
}
