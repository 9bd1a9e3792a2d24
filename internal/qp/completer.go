package qp

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/internal/words"
)

// nakStatuses are the NAKs that end a connection.
var nakStatuses = map[wire.Syndrome]ib.Status{
	wire.NAKInvalidRequest: ib.StatusRemInvReqErr,
	wire.NAKRemoteAccess:   ib.StatusRemAccessErr,
	wire.NAKRemoteOp:       ib.StatusRemOpErr,
}

func statusOf(err error) ib.Status {
	status, _ := errors.AsType[ib.Status](err)
	return status
}

func (m *Machine) handleResponse(now time.Duration, p *Packet, shape wire.Shape) Verdict {
	packet, outstanding := m.req.number(p.PSN)
	if shape.Kind == wire.Ack {
		countNAK(&m.stats.NAKsReceived, p.Syndrome)
	}
	if !outstanding {
		m.suspectPSN(p, shape)
		return StaleResponse
	}
	// An ACK covers its own PSN. Every other response covers those before it.
	isAck := shape.Kind == wire.Ack && p.Syndrome.IsAck()
	if isAck {
		packet++
	}
	switch {
	case !m.acknowledge(now, packet):
		m.handleLoss()
	case isAck:
	case shape.Kind != wire.Ack:
		return m.handleData(now, p, shape)
	case p.Syndrome.IsRNR():
		m.handleRNR(now, p.Syndrome.Timer())
	case p.Syndrome == wire.NAKSequence:
		m.handleLoss()
	default:
		m.handleFatalNAK(p)
	}
	return Accepted
}

// suspectPSN explains an answer that fits no request, on a connection that has never worked.
func (m *Machine) suspectPSN(p *Packet, shape wire.Shape) {
	if r := &m.req; r.acked == 0 && r.high > 0 && r.unanswered == nil && shape.Kind == wire.Ack {
		expected := p.PSN
		if p.Syndrome.IsAck() {
			expected = expected.Add(1)
		}
		r.unanswered = wrongPSN(m.attr.DestQPN, expected, r.psn(0))
	}
}

// acknowledge covers the packets before end. It reports false if it had to stop at
// a read or atomic, which only its own response can complete: that was lost.
func (m *Machine) acknowledge(now time.Duration, end uint64) bool {
	for r := &m.req; r.acked < end; {
		w := r.pending.at(0)
		if rules.Fetches(w.op.Kind) {
			return false
		}
		m.progress(now, min(w.end, end))
	}
	return true
}

// progress moves acked forward within the oldest work, and completes that at its end.
func (m *Machine) progress(now time.Duration, acked uint64) {
	r := &m.req
	w := r.pending.at(0)
	if rules.Fetches(w.op.Kind) {
		for packet := r.acked; packet < w.end && m.chunkEnd(w, packet) <= acked; packet = m.chunkEnd(w, packet) {
			r.fetching--
		}
	}
	if r.congestion.on {
		m.widen(now, r.acked, acked)
	}
	r.acked, r.next = acked, max(r.next, acked)
	r.retries, r.rnrRetries, r.rewound, r.unanswered = 0, 0, false, nil
	r.stopTimers()
	if acked < r.next {
		m.startAckTimer(now)
	}
	if acked == w.end {
		m.completeWork()
		m.noteDrained()
	}
}

// completeWork ends the oldest work with success.
func (m *Machine) completeWork() {
	r := &m.req
	w := r.pending.at(0)
	if w.Flags&ib.SendSignaled != 0 {
		var c ring.Completion
		rules.Sent(&c, w.WRID, w.Position, w.Opcode, w.length)
		m.config.Queues.CompleteSend(c)
	}
	m.stats.Requests++
	r.pending.pop()
	r.cursor = max(r.cursor-1, 0)
}

// handleData places the response that the oldest work is waiting for.
func (m *Machine) handleData(now time.Duration, p *Packet, shape wire.Shape) Verdict {
	r := &m.req
	w := r.pending.at(0)
	offset := (r.acked - w.first) * m.mtu()
	payload, length := p.Payload, p.Length
	switch {
	case shape.Kind == wire.AtomicAck && rules.IsAtomic(w.op.Kind):
		binary.NativeEndian.PutUint64(r.original[:], p.Original)
		r.originalSpan[0] = memreg.Bytes(r.original[:])
		payload, length = r.originalSpan[:], rules.AtomicSize
	case shape.Kind != wire.ReadResponse || w.op.Kind != wire.ReadRequest:
		m.failWork(errs.New(ib.StatusBadRespErr, "%v was answered by a %v", w, p.Opcode))
		return Accepted
	case r.acked+p.Count > min(w.end, r.high) || length != min(w.length-offset, p.Count*m.mtu()):
		m.failWork(errs.New(ib.StatusLocLenErr,
			"%v got %d B in %s, which does not fit its path MTU of %v; both ends must use the same",
			w, length, words.Counted(p.Count, "packet"), m.attr.PathMTU))
		return Accepted
	}

	spans, err := m.localSpans(w, offset, length)
	if err != nil {
		m.failWork(err)
		return Accepted
	}
	switch err := memreg.Copy(spans, payload); {
	case err == nil:
		m.progress(now, r.acked+p.Count)
	case errors.Is(err, memreg.ErrSource):
		p.Why = err
		return Unreadable
	default:
		m.failWork(w.localFault(err))
	}
	return Accepted
}

func (m *Machine) handleFatalNAK(p *Packet) {
	w := m.req.pending.at(0)
	switch status, known := nakStatuses[p.Syndrome]; {
	case !known:
		m.failWork(errs.New(ib.StatusBadRespErr, "%v was answered by the reserved syndrome %#x", w, uint8(p.Syndrome)))
	case p.Why == nil && m.req.congestion.on:
		m.failWork(errs.New(status, "the peer, qp %v at GID %v, refused a %v; only its own side is told why: "+
			"see its Explain, or \"hcactl errors\" there", m.attr.DestQPN, m.attr.AV.GRH.DGID, w))
	case p.Why == nil:
		m.failWork(errs.New(status, "the peer, qp %v, refused a %v", m.attr.DestQPN, w))
	case errors.Is(p.Why, errMiscut):
		m.failWork(errs.New(status, "the peer, qp %v, refused it: %v; this end's is %v", m.attr.DestQPN, p.Why, m.attr.PathMTU))
	default:
		m.failWork(errs.New(status, "the peer, qp %v, refused it: %v", m.attr.DestQPN, p.Why))
	}
}
