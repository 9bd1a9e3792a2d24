package qp

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/internal/words"
)

// responder executes requests, and answers them.
type responder struct {
	expected    ib.PSN
	msn         uint32
	nakSent     bool // for the expected PSN; later packets are dropped until it comes
	established bool // a packet has come

	// The send or write that is arriving.
	open   wire.Kind // Reserved between messages
	placed uint64
	target ib.RemoteAddr
	total  uint64

	receive ring.Receive
	holding bool // receive has been taken from its queue

	answers answers
	verdict acknowledgement // goes out after the answers

	spans, answerSpans []memreg.Span // storage that the data path reuses
}

// acknowledgement is an ACK or NAK that is waiting to be sent.
type acknowledgement struct {
	due      bool
	syndrome wire.Syndrome
	psn      ib.PSN
	why      error
}

func (r *responder) reply(syndrome wire.Syndrome, psn ib.PSN) {
	r.verdict = acknowledgement{due: true, syndrome: syndrome, psn: psn}
}

// latest returns the PSN of the last packet that was executed.
func (r *responder) latest() ib.PSN { return (r.expected - 1).Add(0) }

func (m *Machine) handleRequest(p *Packet, shape wire.Shape) Verdict {
	r := &m.resp
	switch distance := p.PSN.Sub(r.expected); {
	case distance < 0:
		m.handleDuplicate(p, shape)
		return Duplicate
	case distance > 0 && r.nakSent:
		return AwaitingResend
	case distance > 0:
		r.nakSent = true
		r.reply(wire.NAKSequence, r.expected)
		return OutOfSequence
	}
	r.nakSent = false

	f, why := m.execute(p, shape)
	switch {
	case f == noReceive:
		r.nakSent = true
		r.reply(wire.RNR(m.attr.MinRNRTimer), p.PSN)
	case errors.Is(why, memreg.ErrSource):
		p.Why = why
		return Unreadable
	case f == badInvalidation:
		m.refuse(p.PSN.Add(p.Count-1), f, why)
	case f != noFault:
		m.refuse(p.PSN, f, why)
	}
	return Accepted
}

func (m *Machine) handleDuplicate(p *Packet, shape wire.Shape) {
	r := &m.resp
	if rules.Fetches(shape.Kind) {
		r.answers.replay(p, shape.Kind, m.mtu())
	} else if !r.verdict.due { // a waiting NAK says more, and acknowledges as much
		r.reply(wire.AckUnlimited, r.latest())
	}
}

// execute checks and performs the packet that is next in sequence.
func (m *Machine) execute(p *Packet, shape wire.Shape) (fault, error) {
	r := &m.resp
	switch {
	case shape.Kind == wire.Reserved:
		return badOpcode, fmt.Errorf("%v does not exist on this transport", p.Opcode)
	case shape.First && r.open != wire.Reserved:
		return badOpcode, fmt.Errorf("%v begins in the middle of a %v", p.Opcode, r.open)
	case !shape.First && r.open != shape.Kind:
		return badOpcode, fmt.Errorf("%v continues a message that has not begun", p.Opcode)
	}
	if err := rules.Admit(shape.Kind, p.Remote.Addr, m.attr.AccessFlags, m.attr.MaxDestRdAtomic); err != nil {
		f := inadmissible
		if errors.Is(err, rules.ErrNotGranted) {
			f = notGranted
		}
		return f, fmt.Errorf("%v: %w", shape.Kind, err)
	}
	if rules.Fetches(shape.Kind) {
		return m.executeFetch(p, shape.Kind)
	}

	if rules.UsesReceive(shape.Kind, shape.Imm) && !m.holdReceive() {
		return noReceive, nil
	}
	if !m.wellCut(p, shape) {
		return badLength, fmt.Errorf("%v of %d B in %s %w of %v", shape.Kind, p.Length, words.Counted(p.Count, "packet"), errMiscut, m.attr.PathMTU)
	}
	if shape.First {
		r.placed, r.target, r.total = 0, p.Remote, uint64(p.DMALength)
	}
	place := m.placeSend
	if shape.Kind == wire.Write {
		place = m.placeWrite
	}
	if f, why := place(p, shape); f != noFault {
		return f, why
	}
	if shape.Inv {
		if err := m.config.Adapter.Invalidate(ib.RKey(p.Imm)); err != nil {
			return badInvalidation, fmt.Errorf("send with invalidate: %w", err)
		}
	}
	m.advance(p, shape)
	return noFault, nil
}

// holdReceive takes a receive for the message, unless one is left from a message that was dropped.
func (m *Machine) holdReceive() bool {
	r := &m.resp
	r.holding = r.holding || m.config.Queues.NextRecv(&r.receive)
	return r.holding
}

// received returns the completion of the receive that is held.
func (m *Machine) received(p *Packet, shape wire.Shape, length uint64) (c ring.Completion) {
	m.resp.holding = false
	rules.Received(&c, &m.resp.receive, shape.Kind, length, shape.Imm, p.Imm, p.Solicited)
	if shape.Inv {
		c.Flags, c.Imm = uint8(ib.WCWithInv), p.Imm
	}
	return c
}

var errMiscut = errors.New("does not fit the responder's path MTU")

func (m *Machine) placeSend(p *Packet, shape wire.Shape) (fault, error) {
	r := &m.resp
	if room := min(rules.Length(r.receive.SGList), rules.MaxMessage); r.placed+p.Length > room {
		size := "at least "
		if shape.Last {
			size = ""
		}
		return receiveTooShort, fmt.Errorf("send of %s%d B does not fit the receive of %d B", size, r.placed+p.Length, room)
	}
	var err error
	if r.spans, err = m.config.RecvMemory.Local(r.spans[:0], r.receive.SGList, r.placed, p.Length, ib.AccessLocalWrite); err == nil {
		err = memreg.Copy(r.spans, p.Payload)
	}
	if err != nil {
		return badReceive, fmt.Errorf("receive buffer: %w", err)
	}
	return noFault, nil
}

func (m *Machine) placeWrite(p *Packet, shape wire.Shape) (fault, error) {
	r := &m.resp
	if end := r.placed + p.Length; end > r.total || shape.Last != (end == r.total) || r.total > rules.MaxMessage {
		return badLength, fmt.Errorf("write announced %d B, and its packets so far hold %d B", r.total, end)
	}
	var err error
	if r.spans, err = m.config.Memory.Remote(r.spans[:0], r.target, r.total, r.placed, p.Length, ib.AccessRemoteWrite); err != nil {
		return badKey, fmt.Errorf("write of %w", err)
	}
	if err := memreg.Copy(r.spans, p.Payload); err != nil {
		return badKey, fmt.Errorf("write: %w", err)
	}
	return noFault, nil
}

// advance accounts for a send or write packet that has been placed.
func (m *Machine) advance(p *Packet, shape wire.Shape) {
	r := &m.resp
	r.placed += p.Length
	r.expected = r.expected.Add(p.Count)
	r.open = shape.Kind
	if shape.Last {
		r.open = wire.Reserved
		r.msn++
		if rules.UsesReceive(shape.Kind, shape.Imm) {
			m.config.Queues.CompleteRecv(m.received(p, shape, r.placed))
		}
	}
	// A waiting NAK is out of date now, and an ACK may as well cover this packet.
	if m.transport == wire.RC && (p.AckReq || r.verdict.due) {
		r.reply(wire.AckUnlimited, r.latest())
	}
}
