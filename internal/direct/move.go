package direct

import (
	"encoding/binary"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/memreg"
)

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// move checks a request and moves its data. It does the usual case itself, which is
// one mapped piece at each end.
func (l *Lane) move(r *ring.Request, p *plan) (length uint64, done bool) {
	here := r.Inline
	if len(r.SGList) == 1 {
		here = l.memory.LocalBytes(&r.SGList[0], p.localRight)
	}
	var there []byte
	switch {
	case !p.simple || len(here) == 0 || len(here) > maxMessage:
		return l.moveLists(r, p)
	case p.Kind != wire.Send:
		there = l.route.memory.RemoteBytes(&r.Remote, uint64(len(here)), p.remoteRight)
		l.shift = addressOf(there) - uintptr(r.Remote.Addr)
	case len(l.receive.SGList) > 0:
		there = l.route.recvMemory.LocalBytes(&l.receive.SGList[0], ib.AccessLocalWrite)
		l.buffer, l.step = addressOf(there), addressOf(there)-l.buffer
	}
	if len(there) < len(here) {
		return l.moveLists(r, p)
	}
	if p.claims && !l.claim() {
		return 0, false
	}
	if there = there[:len(here)]; p.Kind == wire.ReadRequest {
		here, there = there, here
	}
	memreg.CopyBytes(there, here)
	return uint64(len(here)), true
}

func (l *Lane) moveLists(r *ring.Request, p *plan) (length uint64, done bool) {
	if !p.possible {
		return 0, false
	}
	length, err := l.route.check(r)
	return length, err == nil && length <= maxMessage && l.resolve(r, p, length) && (!p.claims || l.claim()) && l.copy(r, p.Kind)
}

// resolve checks the memory at both ends.
func (l *Lane) resolve(r *ring.Request, p *plan, length uint64) bool {
	var err error
	if len(r.Inline) > 0 {
		// A Span of the caller's bytes would force them onto the heap.
		l.inline = append(l.inline[:0], r.Inline...)
		l.local = append(l.local[:0], memreg.Bytes(l.inline))
	} else if l.local, err = l.memory.Local(l.local[:0], r.SGList, 0, length, p.localRight); err != nil {
		return false
	}

	if p.Kind != wire.Send {
		l.remote, err = l.route.memory.Remote(l.remote[:0], r.Remote, length, 0, length, p.remoteRight)
		return err == nil
	}
	if length > rules.Length(l.receive.SGList) {
		return false
	}
	l.remote, err = l.route.recvMemory.Local(l.remote[:0], l.receive.SGList, 0, length, ib.AccessLocalWrite)
	return err == nil
}

func (l *Lane) copy(r *ring.Request, kind wire.Kind) bool {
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
