package qp

import (
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
)

// answer is a read or atomic that the responder has accepted. It is remembered
// after it has been sent, in case the response is lost and the request comes again.
type answer struct {
	kind     wire.Kind
	psn      ib.PSN
	msn      uint32
	source   ib.RemoteAddr
	length   uint64
	original uint64 // running a repeated fetch-add again would add twice

	packets     uint64
	start, next uint64 // where this sending began, and has got to; next == packets when it is over
	everSent    bool
}

// answers holds the latest reads and atomics, oldest first.
type answers struct {
	fifo[answer]
	unsent int // at least as many as are waiting to be sent
}

// limit forgets the oldest answers beyond n.
func (a *answers) limit(n int) {
	for a.count > n {
		a.pop()
	}
}

// replay sends again the answer that a duplicate request asks for, if it is still remembered.
func (a *answers) replay(p *Packet, kind wire.Kind, mtu uint64) {
	for i := a.count - 1; i >= 0; i-- {
		old := a.at(i)
		skip := uint64((p.PSN - old.psn).Add(0))
		if old.kind != kind || skip >= old.packets || p.Remote.RKey != old.source.RKey || p.Remote.Addr != old.source.Addr+skip*mtu {
			continue
		}
		if skip <= old.next {
			old.start, old.next = skip, skip
			a.unsent++
		}
		return
	}
}

func (a *answers) firstUnsent() *answer {
	for i := 0; a.unsent > 0 && i < a.count; i++ {
		if next := a.at(i); next.next < next.packets {
			return next
		}
	}
	a.unsent = 0
	return nil
}

// executeFetch accepts a read, or performs an atomic.
func (m *Machine) executeFetch(p *Packet, kind wire.Kind) (fault, error) {
	r := &m.resp
	a := answer{kind: kind, psn: p.PSN, msn: r.msn + 1, source: p.Remote, length: rules.AtomicSize}
	if kind == wire.ReadRequest {
		a.length = uint64(p.DMALength)
	}
	switch surplus := r.answers.count - m.attr.MaxDestRdAtomic; {
	case surplus >= 0 && !r.answers.at(surplus).everSent:
		return inadmissible, fmt.Errorf("%v: more reads and atomics are in flight than the responder's MaxDestRdAtomic of %d; "+
			"the requester's MaxRdAtomic must not exceed it", kind, m.attr.MaxDestRdAtomic)
	case a.length > rules.MaxMessage || p.Length > 0:
		return badLength, fmt.Errorf("%v of %d B with %d B of payload is malformed", kind, a.length, p.Length)
	}
	var err error
	if r.spans, err = m.config.Memory.Remote(r.spans[:0], a.source, a.length, 0, a.length, rules.RemoteRight(kind)); err != nil {
		return badKey, fmt.Errorf("%v of %w", kind, err)
	}
	if rules.IsAtomic(kind) {
		if a.original, err = rules.Atomic(kind, &r.spans[0], p.Compare, p.Operand); err != nil {
			return badKey, fmt.Errorf("%v: %w", kind, err)
		}
	}

	a.packets = m.packets(a.length)
	r.answers.limit(m.attr.MaxDestRdAtomic - 1)
	*r.answers.spare() = a
	r.answers.push()
	r.answers.unsent++
	r.expected, r.msn = r.expected.Add(a.packets), a.msn
	r.verdict.due = false // the answer acknowledges all before it
	return noFault, nil
}

// OwesData reports whether the next response answers a read or an atomic.
func (m *Machine) OwesData() bool { return m.resp.answers.firstUnsent() != nil }

// OwesOnlyAck reports whether all that is due is a plain acknowledgement, of whole messages.
func (m *Machine) OwesOnlyAck() bool {
	r := &m.resp
	return r.verdict.due && r.verdict.syndrome.IsAck() && r.open == wire.Reserved && !m.OwesData()
}

// NextResponse fills p with the next response packet, if there is one. Responses
// go out in PSN order, and those that are owed still do once the machine is in ERR.
func (m *Machine) NextResponse(p *Packet) bool {
	r := &m.resp
	if a := r.answers.firstUnsent(); a == nil || !m.buildAnswer(p, a) {
		if !r.verdict.due {
			return false
		}
		m.start(p, wire.Ack.Only(), r.verdict.psn)
		p.Syndrome, p.MSN, p.Why = r.verdict.syndrome, r.msn, r.verdict.why
		r.verdict = acknowledgement{}
		countNAK(&m.stats.NAKsSent, p.Syndrome)
	}
	m.countSent(p)
	return true
}

func (m *Machine) buildAnswer(p *Packet, a *answer) bool {
	r := &m.resp
	psn := a.psn.Add(a.next)
	if a.kind == wire.ReadRequest {
		offset := a.next * m.mtu()
		count, length := m.run(a.length - offset)
		var err error
		// The region may have gone since the request was checked.
		r.answerSpans, err = m.config.Memory.Remote(r.answerSpans[:0], a.source, a.length, offset, length, ib.AccessRemoteRead)
		if err != nil {
			m.refuseAnswer(psn, err)
			return false
		}
		m.start(p, wire.Shape{Kind: wire.ReadResponse, First: a.next == a.start, Last: a.next+count == a.packets}.Opcode(), psn)
		p.Count, p.Length, p.Payload = count, length, r.answerSpans
	} else {
		m.start(p, wire.AtomicAck.Only(), psn)
		p.Original = a.original
	}
	p.Syndrome, p.MSN = wire.AckUnlimited, a.msn
	if a.next += p.Count; a.next == a.packets {
		a.everSent = true
	}
	return true
}

// refuseAnswer ends the connection over a read whose memory cannot be had after all.
func (m *Machine) refuseAnswer(psn ib.PSN, why error) {
	m.resp.answers.limit(0)
	m.refuse(psn, badKey, fmt.Errorf("read: %w", why))
}
