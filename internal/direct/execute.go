package direct

import (
	"encoding/binary"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

// Execute performs any request that the lane can, and its completions. Otherwise it
// reports false, and leaves r and all after it to the daemon.
func (l *Lane) Execute(r *ring.Request) bool {
	to, op := &l.route, rules.Of(r.Opcode)
	if l.shared.Progress.Packets >= l.stintEnd {
		l.End()
		l.beginStint()
	}
	signaled, receives := r.Flags&ib.SendSignaled != 0, rules.UsesReceive(op.Kind, op.Imm)
	// A change to a key is for the daemon alone.
	if !l.mayExecute(r.Position) || op.Kind == wire.Reserved || op.Inv || signaled && !to.sendCQ.HasRoom() {
		return false
	}
	length, err := to.check(r)
	if err != nil || length > maxPrivateMessage {
		return false
	}
	var resolved bool
	if receives {
		resolved = l.takeReceive(r, op.Kind, length)
	} else {
		resolved = l.resolve(r, op.Kind, length)
	}
	if !resolved || !l.copy(r, op.Kind, receives) {
		return false
	}
	if receives {
		c := to.recvCQ.Next()
		c.Queue = to.RecvQueue
		rules.Received(c, &l.receive, op.Kind, length, op.Imm, r.Imm, r.Flags&ib.SendSolicited != 0)
		if c.Solicited {
			l.urgent = true
			sys.Release64(&l.shared.Progress.Solicited, 1)
		}
		if !to.recvCQ.Deliver(c, to.lease, &l.shared.Progress.Received) {
			return false
		}
	}
	if rules.Fetches(op.Kind) {
		l.countFetch(r.Position, length)
	} else {
		l.count(r.Position, length)
	}
	if signaled {
		l.Signal(r.WRID, r.Position, r.Opcode, length)
	}
	return true
}

// takeReceive is resolve for a message that consumes one of the peer's receives.
func (l *Lane) takeReceive(r *ring.Request, kind wire.Kind, length uint64) bool {
	to := &l.route
	if l.startDelivering(); !to.recvCQ.HasRoom() {
		return false
	}
	if to.SRQ.Offset == 0 {
		return to.receives.Get(l.shared.Progress.Received, &l.receive) && l.resolve(r, kind, length)
	}
	for range claimAttempts {
		if !l.peek() || !l.resolve(r, kind, length) {
			break
		}
		if l.claim() {
			return true
		}
	}
	return false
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

	switch {
	case kind != wire.Send:
		l.remote, err = l.route.memory.Remote(l.remote[:0], r.Remote, length, 0, length, rules.RemoteRight(kind))
	case length > rules.Length(l.receive.SGList):
		return false
	default:
		l.remote, err = l.route.recvMemory.Local(l.remote[:0], l.receive.SGList, 0, length, ib.AccessLocalWrite)
	}
	return err == nil && (length <= maxMessage || !l.remote[0].Mapped())
}

// copy moves the data. Unless the request consumes a receive, it has taken effect if that succeeds.
func (l *Lane) copy(r *ring.Request, kind wire.Kind, receives bool) bool {
	if !memreg.Fragile(l.local) {
		return l.transfer(r, kind, receives)
	}
	return memreg.SurviveFaults(func() bool {
		// An atomic must meet any fault in the place for its result before it runs, or the daemon would run it again.
		isAtomic := kind == wire.CompareSwap || kind == wire.FetchAdd
		return (!isAtomic || memreg.Copy(l.local, l.local) == nil) && l.transfer(r, kind, receives)
	})
}

func (l *Lane) transfer(r *ring.Request, kind wire.Kind, receives bool) bool {
	lease := l.route.lease
	for i := range l.remote {
		l.remote[i].Via(&l.shared.Pieces)
	}
	switch {
	case kind == wire.Write && !receives && len(l.remote) == 1 && l.remote[0].Mapped():
		return l.remote[0].Commit(lease, l.local)
	case !rules.Fetches(kind):
		return memreg.Copy(l.remote, l.local) == nil
	case kind == wire.ReadRequest:
		return memreg.Copy(l.local, l.remote) == nil && lease.Stands()
	}
	// Only the daemon can order atomics on private memory, or fail one that is not aligned.
	word := l.remote[0].Word()
	if word == nil {
		return false
	}
	var original uint64
	var done bool
	if kind == wire.CompareSwap {
		original, done = lease.CompareSwap(word, r.Compare, r.Operand)
	} else {
		original, done = lease.Add(word, r.Operand)
	}
	binary.NativeEndian.PutUint64(l.original[:], original)
	l.remote[0] = memreg.Bytes(l.original[:])
	return done && memreg.Copy(l.local, l.remote) == nil
}
