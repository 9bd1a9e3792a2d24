package qp

import (
	"fmt"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// window is half of all PSNs: beyond it a new packet looks like an old one.
	window = 1 << 23
	// ackEvery is the longest stretch of a message that asks for no acknowledgement.
	ackEvery = 64
	// maxPending bounds the requests in flight, and so the memory that a queue pair can tie up.
	maxPending = 128
)

// work is a send request that has been taken from the queue and not yet completed.
type work struct {
	ring.Request
	op         rules.Op
	length     uint64
	first, end uint64 // the numbers of its packets
	// fault is a local error. It is reported once all earlier work has completed.
	fault error
}

// requester sends requests, and takes in their responses.
//
// It numbers its packets from 0 in 64 bits, which never wrap:
// acked <= next <= high <= assigned.
type requester struct {
	origin   ib.PSN // of packet 0
	acked    uint64 // all before it are acknowledged
	next     uint64 // the next to send; a retry moves it back
	high     uint64 // the first that has never been sent
	assigned uint64 // the first that belongs to no work

	pending  fifo[work]
	cursor   int // the index in pending of the work that holds next
	fetching int // requests for reads and atomics that are in flight

	ackDeadline, rnrDeadline time.Duration // 0 when not running
	retries, rnrRetries      int           // used since the last progress
	rewound                  bool          // a loss at acked has been acted on
	unanswered               error
	congestion               congestion

	// Storage that the data path reuses.
	spans        []memreg.Span
	original     [rules.AtomicSize]byte
	originalSpan [1]memreg.Span
}

func (r *requester) psn(packet uint64) ib.PSN { return r.origin.Add(packet) }

// number returns which unacknowledged packet has a PSN, if any does.
func (r *requester) number(psn ib.PSN) (uint64, bool) {
	packet := r.acked + uint64((psn - r.psn(r.acked)).Add(0))
	return packet, packet < r.high
}

func (m *Machine) packets(length uint64) uint64 { return rules.Packets(length, m.attr.PathMTU) }

func (m *Machine) draining() bool {
	return m.attr.State == ib.StateSQD && m.req.acked < m.req.begunEnd()
}

func (m *Machine) noteDrained() {
	if m.attr.EnSQDAsyncNotify && m.attr.State == ib.StateSQD && !m.draining() {
		m.attr.EnSQDAsyncNotify = false
		m.config.Adapter.Raise(ib.EventSQDrained)
	}
}

// begunEnd returns the packet after the last message that has been begun.
func (r *requester) begunEnd() uint64 {
	if n := r.pending.count; n > 0 && r.pending.at(n-1).first >= r.high {
		return r.high
	}
	return r.assigned
}

// NextRequest fills p with the next request packet, if one can be sent now.
func (m *Machine) NextRequest(now time.Duration, p *Packet) bool {
	r := &m.req
	if m.attr.State != ib.StateRTS && m.attr.State != ib.StateSQD || r.rnrDeadline != 0 {
		return false
	}
	if m.transport != wire.RC {
		m.acknowledge(now, r.next) // nothing else will: the last packet has left
	}
	w := m.currentWork()
	if w == nil {
		return false
	}
	fresh, fetches := r.next == r.high, rules.Fetches(w.op.Kind)
	var advance uint64
	if w.fault == nil {
		if advance = m.allowance(w); advance == 0 || fresh && fetches && r.fetching >= m.attr.MaxRdAtomic {
			return false
		}
		advance, w.fault = m.build(p, w, advance)
	}
	if w.fault != nil {
		if r.cursor == 0 {
			m.failWork(w.fault)
		}
		return false
	}
	if r.next+advance-r.acked > window {
		return false
	}

	if fresh && fetches {
		r.fetching++
	}
	m.stats.PacketsResent += min(advance, r.high-r.next)
	if r.next += advance; r.congestion.on {
		r.congestion.sent(now, p, r.next, fresh)
	}
	r.high = max(r.high, r.next)
	if r.next == w.end {
		r.cursor++
	}
	if r.ackDeadline == 0 {
		m.startAckTimer(now)
	}
	m.countSent(p)
	return true
}

// currentWork returns the work whose turn it is, or nil. On the way it performs the
// work that needs no packet, once all before that has completed.
func (m *Machine) currentWork() *work {
	for r := &m.req; r.cursor < r.pending.count || m.takeWork(); m.completeWork() {
		w := r.pending.at(r.cursor)
		switch {
		case w.first == r.high && !m.mayBegin(w):
			return nil
		case w.fault != nil || w.op.Kind != wire.Reserved:
			return w
		case r.cursor > 0:
			return nil
		}
		if w.fault = m.performLocally(w); w.fault != nil {
			return w
		}
	}
	return nil
}

func (m *Machine) performLocally(w *work) (err error) {
	if w.Opcode == ib.OpBindMW {
		err = m.config.Adapter.Bind(w.Bind())
	} else {
		err = m.config.Adapter.Invalidate(ib.RKey(w.Imm))
	}
	if err != nil {
		return errs.New(ib.StatusMWBindErr, "%v: %v", w.Opcode, err)
	}
	return nil
}

func (m *Machine) takeWork() bool {
	r := &m.req
	if m.attr.State != ib.StateRTS || r.pending.count >= min(m.config.Cap.MaxSendWR, maxPending) {
		return false
	}
	w := r.pending.spare()
	if !m.config.Queues.NextSend(&w.Request) {
		return false
	}
	w.op = rules.Of(w.Opcode)
	w.length, w.fault = rules.Measure(&w.Request, m.config.Type, m.attr.PathMTU, m.attr.MaxRdAtomic)
	if w.fault != nil {
		w.fault = errs.New(w.fault, "%v: %v", w.Opcode, w.fault)
	}
	w.first = r.assigned
	if w.op.Kind != wire.Reserved {
		r.assigned += m.packets(w.length)
	}
	w.end = r.assigned
	r.pending.push()
	return true
}

func (m *Machine) mayBegin(w *work) bool {
	fetching := m.req.fetching
	switch {
	case m.attr.State != ib.StateRTS:
		return false
	case fetching == 0:
		return true
	case w.Flags&ib.SendFence != 0:
		return false
	}
	return !rules.Fetches(w.op.Kind) || fetching < m.attr.MaxRdAtomic
}

// build fills p with up to limit of w's next packets, and returns how many PSNs that takes.
func (m *Machine) build(p *Packet, w *work, limit uint64) (uint64, error) {
	r := &m.req
	offset := (r.next - w.first) * m.mtu()
	left := min(w.length-offset, limit*m.mtu())
	if rules.Fetches(w.op.Kind) {
		m.buildFetch(p, w, offset, left)
		return limit, nil
	}

	count, length := m.run(left)
	shape := wire.Shape{Transport: m.transport, Kind: w.op.Kind, First: offset == 0, Last: r.next+count == w.end}
	shape.Imm, shape.Inv = w.op.Imm && shape.Last, w.op.Inv && shape.Last
	m.start(p, shape.Opcode(), r.psn(r.next))
	p.Count, p.Length = count, length
	p.AckReq = m.transport == wire.RC && (shape.Last || r.asksForAck(count))
	p.Solicited = shape.Last && w.Flags&ib.SendSolicited != 0 && rules.UsesReceive(shape.Kind, shape.Imm)
	if shape.Imm || shape.Inv {
		p.Imm = w.Imm
	}
	if shape.Kind == wire.Write && shape.First {
		p.Remote, p.DMALength = w.Remote, uint32(w.length)
	}
	var err error
	if p.Payload, err = m.localSpans(w, offset, length); err == nil && m.transport == wire.UD {
		err = m.address(p, w)
	}
	return count, err
}

// buildFetch does not look at the result buffer. As on hardware, a bad one is found only
// when the response lands, and by then an atomic has changed the remote word.
func (m *Machine) buildFetch(p *Packet, w *work, offset, length uint64) {
	m.start(p, w.op.Kind.Only(), m.req.psn(m.req.next))
	p.AckReq = true
	p.Remote = ib.RemoteAddr{Addr: w.Remote.Addr + offset, RKey: w.Remote.RKey}
	if w.op.Kind == wire.ReadRequest {
		p.DMALength = uint32(length)
		return
	}
	p.Compare, p.Operand = w.Compare, w.Operand
}

// localSpans returns n bytes of w's own memory. At the start of a message it checks
// the whole list, so that a bad entry anywhere moves no byte.
func (m *Machine) localSpans(w *work, offset, n uint64) ([]memreg.Span, error) {
	r := &m.req
	if len(w.Inline) > 0 {
		r.spans = append(r.spans[:0], memreg.Bytes(w.Inline[offset:offset+n]))
		return r.spans, nil
	}
	var err error
	need := rules.LocalRight(w.op.Kind)
	if offset == 0 && n < w.length {
		r.spans, err = m.config.Memory.Local(r.spans[:0], w.SGList, 0, w.length, need)
	}
	if err == nil {
		r.spans, err = m.config.Memory.Local(r.spans[:0], w.SGList, offset, n, need)
	}
	if err != nil {
		return nil, w.localFault(err)
	}
	return r.spans, nil
}

func (w *work) localFault(why error) error {
	return errs.New(ib.StatusLocProtErr, "%v: local buffer: %v", w.Opcode, why)
}

func (w *work) String() string { return fmt.Sprintf("%v of %d B", w.Opcode, w.length) }

// abandonRequest fails the work whose packet could not be read.
func (m *Machine) abandonRequest(psn ib.PSN, why error) {
	r := &m.req
	packet, outstanding := r.number(psn)
	if !outstanding || m.attr.State == ib.StateErr {
		return
	}
	for r.cursor = 0; r.pending.at(r.cursor).end <= packet; {
		r.cursor++
	}
	w := r.pending.at(r.cursor)
	r.next, w.fault = packet, w.localFault(why)
}

// failWork completes the oldest work with the status that why matches. That ends a
// reliable connection, and only the send queue of the other types.
func (m *Machine) failWork(why error) {
	w := m.req.pending.at(0)
	m.config.Queues.CompleteSend(ring.Completion{WRID: w.WRID, Position: w.Position, Status: statusOf(why)})
	m.req.pending.pop()
	why = errs.New(why, "request %d failed with %v: %v", w.WRID, statusOf(why), why)
	if m.transport == wire.RC {
		m.Fail(why)
		return
	}
	r := &m.req
	r.acked, r.next, r.high, r.cursor = r.assigned, r.assigned, r.assigned, 0
	m.attr.State, m.failure = ib.StateSQE, why
	m.Flush()
}

func (m *Machine) flushSends() {
	pending := &m.req.pending
	for ; pending.count > 0; pending.pop() {
		m.config.Queues.CompleteSend(flushed(pending.at(0).WRID, pending.at(0).Position))
	}
	for r := &pending.spare().Request; m.config.Queues.NextSend(r); {
		m.config.Queues.CompleteSend(flushed(r.WRID, r.Position))
	}
}

func flushed(wrid, position uint64) ring.Completion {
	return ring.Completion{WRID: wrid, Position: position, Status: ib.StatusWRFlushErr}
}
