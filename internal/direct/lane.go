// Package direct is the short cut for success: a poster executes its own request,
// in place of the daemon, when both ends belong to one user on one machine.
//
// It runs the same checks as the daemon. If any of them fails it changes nothing,
// and the request goes to the daemon, so errors and retries exist only there.
package direct

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/memreg"
)

// maxMessage bounds how long a post call takes, and so how long a revocation waits.
const maxMessage = 4 << 20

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

// Execute performs r and reports true, or changes nothing and reports false.
func (l *Lane) Execute(r *ring.Request) bool {
	sent := &l.shared.Progress.Sent
	gate := l.shared.Gate()
	if gate == 0 || atomic.LoadUint64(sent) != r.Position {
		return false // earlier requests are still with the daemon
	}
	if gate != l.route.Number && !l.findRoute(gate) {
		return false
	}
	l.shared.Enter()
	done := l.shared.Gate() == l.route.Number && atomic.LoadUint64(sent) == r.Position && l.perform(r)
	l.shared.Leave()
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

func (l *Lane) perform(r *ring.Request) bool {
	to, progress, op := &l.route, &l.shared.Progress, rules.Of(r.Opcode)
	signaled, receives := r.Flags&ib.SendSignaled != 0, rules.UsesReceive(op.Kind, op.Imm)
	length, err := rules.Measure(r, int(to.MaxRdAtomic))
	if err != nil || length > maxMessage ||
		rules.Admit(op.Kind, r.Remote.Addr, to.Access, int(to.MaxDestRdAtomic)) != nil ||
		signaled && !l.sendCQ.HasRoom() ||
		receives && (!to.receives.Get(progress.Received, &l.receive) || !to.recvCQ.HasRoom()) ||
		!l.resolve(r, op.Kind, length) || !l.move(r, op.Kind) {
		return false
	}

	sys.Release64(&progress.Packets, progress.Packets+rules.Packets(length, to.MTU))
	sys.Release64(&progress.Bytes, progress.Bytes+length)
	sys.Release64(&progress.Sent, r.Position+1)
	if receives {
		c := rules.Received(&l.receive, rules.Arrival{
			Kind: op.Kind, Length: length, HasImm: op.Imm, Imm: r.Imm, Solicited: r.Flags&ib.SendSolicited != 0,
		})
		c.Queue = to.RecvQueue
		to.recvCQ.complete(&c, &progress.Received)
	}
	if signaled {
		c := rules.Sent(r, length)
		c.Queue = l.sendQueue
		l.sendCQ.complete(&c, &progress.Completions)
	}
	return true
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
