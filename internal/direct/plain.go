package direct

import (
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

// Most small messages are a plain send or write, from one mapped piece to another,
// and their speed is a matter of instructions. Write and Send do just that case.
// When they report false the request has not taken effect, and Execute may still succeed.

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Source returns the bytes of a local entry, or nil.
func (l *Lane) Source(sge *ib.SGE) []byte {
	recent := &l.route.recentSource
	if data := recent.At(uint32(sge.LKey), sge.Addr, uint64(sge.Length)); data != nil {
		return data
	}
	return l.memory.RememberLocal(recent, *sge, rules.LocalRight(wire.Send))
}

// Write performs the request at position, which writes data.
func (l *Lane) Write(position uint64, data []byte, remote *ib.RemoteAddr) bool {
	to, n := &l.route, uint64(len(data))
	if !to.plainWrites || n > plainMessage || !l.mayExecute(position) {
		return false
	}
	there := to.recentTarget.At(uint32(remote.RKey), remote.Addr, n)
	if there == nil {
		if there = to.memory.RememberRemote(&to.recentTarget, *remote, n, rules.RemoteRight(wire.Write)); there == nil {
			return false
		}
		l.shift = addressOf(there) - uintptr(remote.Addr)
	}
	if memreg.IsWord(there) {
		if !memreg.CommitWord(to.lease, there, data) {
			return false
		}
	} else if !memreg.CommitShort(to.lease, there, data) {
		return false
	}
	l.count(position, n)

	// Short writes at even steps are to a ring, whose next lines its reader's core still holds.
	if n > cacheLine {
		return true
	}
	step := addressOf(there) - l.written
	if step == l.stride && step != 0 {
		sys.Prefetch(addressOf(there)+lookAhead*step, 0, 0)
	}
	l.written, l.stride = addressOf(there), step
	return true
}

// Send performs the request at position, which sends data.
func (l *Lane) Send(position uint64, data []byte) bool {
	to, n := &l.route, uint64(len(data))
	if n == 0 || n > plainMessage || !l.mayExecute(position) {
		return false
	}
	l.startDelivering()
	receive, shared := &l.receive, to.SRQ.Offset != 0
	var sge ib.SGE
	if !shared {
		receive.Position = l.shared.Progress.Received
		receive.WRID, sge = to.receives.First(receive.Position)
	} else if sge = to.sharedReceives.First(receive); sge.Length == 0 && l.peek() && len(receive.SGList) > 0 {
		sge = receive.SGList[0]
	}
	there := to.recentBuffer.At(uint32(sge.LKey), sge.Addr, uint64(sge.Length))
	if there == nil {
		there = to.recvMemory.RememberLocal(&to.recentBuffer, sge, ib.AccessLocalWrite)
	}
	if len(there) < len(data) || !to.recvCQ.HasRoom() || shared && !l.claim() {
		return false
	}
	there = there[:n]
	if memreg.IsWord(there) {
		memreg.CopyWord(there, data)
	} else {
		memreg.CopyShort(there, data)
	}
	c := to.recvCQ.Next()
	c.Queue = to.RecvQueue
	rules.Received(c, receive, wire.Send, n, false, 0, false)
	if !to.recvCQ.Deliver(c, to.lease, &l.shared.Progress.Received) {
		return false
	}
	l.count(position, n)

	// The receiver's core holds the lines that coming messages need. Buffers are
	// usually posted at even steps, and a wrong guess costs little.
	l.buffer, l.step = addressOf(there), addressOf(there)-l.buffer
	sys.Prefetch(to.recvCQ.Address(lookAhead), to.receiveAddress(receive.Position+2*lookAhead), l.buffer+lookAhead*l.step)
	return true
}
