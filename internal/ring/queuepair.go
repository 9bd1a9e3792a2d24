package ring

import (
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// QPLayout says where a queue pair lies in its arena, and how large it is.
type QPLayout struct {
	Offset               uint64
	SendDepth, RecvDepth uint32
	SendSGE, RecvSGE     uint32
	Inline               uint32
}

const qpSharedSize = uint64(unsafe.Sizeof(QPShared{}))

func (l QPLayout) sendStride() uint64 {
	// At least one entry, so that a pointer just past a slot's fixed part is still in the slot.
	tail := max(uint64(max(l.SendSGE, 1))*sgeSize, uint64(l.Inline))
	return sendSlotSize + (tail+63)&^63
}

func (l QPLayout) recvStride() uint64 { return recvSlotSize + uint64(max(l.RecvSGE, 1))*sgeSize }
func (l QPLayout) sendSize() uint64   { return slotsFor(l.SendDepth) * l.sendStride() }

// Size returns the bytes that the queue pair needs.
func (l QPLayout) Size() uint64 {
	return qpSharedSize + l.sendSize() + slotsFor(l.RecvDepth)*l.recvStride()
}

// Cap returns the layout's capacities.
func (l QPLayout) Cap() ib.QPCap {
	return ib.QPCap{
		MaxSendWR: int(l.SendDepth), MaxRecvWR: int(l.RecvDepth),
		MaxSendSGE: int(l.SendSGE), MaxRecvSGE: int(l.RecvSGE), MaxInlineData: int(l.Inline),
	}
}

// QP is a view of a queue pair in an arena.
type QP struct {
	*QPShared
	Send SendQueue
	Recv RecvQueue
}

// QP returns a view of the queue pair with layout l.
func (a Arena) QP(l QPLayout) QP {
	send := l.Offset + qpSharedSize
	return QP{
		QPShared: at[QPShared](a, l.Offset),
		Send:     SendQueue{newSlots(a, send, l.SendDepth, l.sendStride(), l.SendSGE), l.Inline},
		Recv:     RecvQueue{newSlots(a, send+l.sendSize(), l.RecvDepth, l.recvStride(), l.RecvSGE)},
	}
}

// QPShared holds a queue pair's state, and decides who executes its requests.
//
// The daemon lends the direction from this queue pair to its peer by opening the
// gate. A poster marks itself busy and then reads the gate; the daemon closes the
// gate and then reads the mark. So at least one of them sees the other.
type QPShared struct {
	state uint32
	gate  uint32 // 0 while the daemon executes; else it names the route to the peer
	// Pieces are the remote ranges of a poster's call on its peer's private memory. The first is the peer's canary.
	Pieces [sys.Pieces]sys.RemotePiece
	_      [line - 8 - sys.Pieces*unsafe.Sizeof(sys.RemotePiece{})]byte

	busy uint64 // odd while a poster is at work
	// Progress belongs to the poster while the gate is open.
	Progress Progress
	_        [line - 8 - unsafe.Sizeof(Progress{})]byte
}

// Progress is all that the direct lane advances.
type Progress struct {
	Sent        uint64 // the next position in the send queue
	Completions uint64 // made so far for the send queue
	Received    uint64 // the peer's completed receives, and so the next position in its own queue
	Packets     uint64 // since the gate opened
	Bytes       uint64 // since the gate opened
	// The same two for what reads and atomics brought back.
	FetchedPackets, FetchedBytes uint64
	// Before it claims the shared receive at position Claim, the poster sets ClaimFor to
	// what Received will be once that has completed.
	Claim, ClaimFor uint64
	Solicited       uint64 // not 0 once it has completed a solicited receive; see Urged
}

// Load returns a copy of p, while a poster may be changing it.
func (p *Progress) Load() Progress {
	return Progress{
		Sent: atomic.LoadUint64(&p.Sent), Completions: atomic.LoadUint64(&p.Completions),
		Received: atomic.LoadUint64(&p.Received),
		Packets:  atomic.LoadUint64(&p.Packets), Bytes: atomic.LoadUint64(&p.Bytes),
		FetchedPackets: atomic.LoadUint64(&p.FetchedPackets), FetchedBytes: atomic.LoadUint64(&p.FetchedBytes),
		Claim: atomic.LoadUint64(&p.Claim), ClaimFor: atomic.LoadUint64(&p.ClaimFor),
	}
}

// Urged reports whether the poster has completed a solicited receive since the gate opened.
func (p *Progress) Urged() bool { return atomic.LoadUint64(&p.Solicited) != 0 }

// State returns the state that the daemon last published.
func (s *QPShared) State() ib.QPState { return ib.QPState(atomic.LoadUint32(&s.state)) }

// SetState publishes the state.
func (s *QPShared) SetState(state ib.QPState) { sys.Store32(&s.state, uint32(state)) }

// Gate returns the number of the route that is open, or 0.
func (s *QPShared) Gate() uint32 { return atomic.LoadUint32(&s.gate) }

// OpenGate lends the direction to the poster, who goes on from start.
func (s *QPShared) OpenGate(route uint32, start Progress, canary uint64) {
	s.Progress, s.Pieces[0] = start, sys.RemotePiece{Addr: canary, Length: 1}
	sys.Store32(&s.gate, route)
}

// CloseGate lets no more work begin. Work that has begun shows in Busy.
func (s *QPShared) CloseGate() { sys.Store32(&s.gate, 0) }

// SpoilCanary makes calls on the peer's private memory fail with nothing copied, until the gate opens again.
func (s *QPShared) SpoilCanary() { sys.Store64(&s.Pieces[0].Addr, 0) }

// Enter marks the poster busy. It checks the gate after that, and then calls Leave.
func (s *QPShared) Enter() { atomic.AddUint64(&s.busy, 1) }

// Leave ends what Enter began.
func (s *QPShared) Leave() { sys.Release64(&s.busy, s.busy+1) }

// Busy reports whether a poster is at work. That piece of work is over when the mark changes.
func (s *QPShared) Busy() (mark uint64, busy bool) {
	mark = atomic.LoadUint64(&s.busy)
	return mark, mark%2 == 1
}
