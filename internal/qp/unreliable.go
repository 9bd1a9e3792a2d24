package qp

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/internal/wire"
)

// handleUnreliable executes a UC packet. A message can begin at any PSN, and one
// that loses a packet or breaks a rule is dropped, its receive kept for the next.
func (m *Machine) handleUnreliable(p *Packet, shape wire.Shape) Verdict {
	r := &m.resp
	switch {
	case shape.First:
		r.open, r.expected = wire.Reserved, p.PSN
	case r.open == wire.Reserved:
		return Abandoned
	case p.PSN != r.expected:
		r.open = wire.Reserved
		return OutOfSequence
	}
	f, why := m.execute(p, shape)
	if f == noFault {
		return Accepted
	}
	r.open = wire.Reserved
	return m.dropOrFail(p, f, why)
}

// dropOrFail ends an unreliable message. Only a fault of the receive's own is fatal.
func (m *Machine) dropOrFail(p *Packet, f fault, why error) Verdict {
	p.Why = why
	switch {
	case f == noReceive:
		return NoReceive
	case errors.Is(why, memreg.ErrSource):
		return Unreadable
	case f == receiveTooShort || f == badReceive:
		m.refuse(p.PSN, f, why)
		return Accepted
	case f == badKey:
		p.Why = errs.New(errKeyed, "%v", why)
	}
	return Refused
}

// address completes a datagram's headers.
func (m *Machine) address(p *Packet, w *work) (err error) {
	to := w.Datagram()
	if p.Address, err = m.config.Adapter.Address(to.AH); err != nil {
		return errs.New(ib.StatusLocQPOpErr, "%v: %v", w.Opcode, err)
	}
	p.DestQPN, p.SrcQPN, p.QKey = to.QPN&ib.MulticastQPN, m.config.Num, to.QKey
	if to.QKey&ib.QKeyOwn != 0 {
		p.QKey = m.attr.QKey
	}
	return nil
}

func (m *Machine) handleDatagram(p *Packet, shape wire.Shape) Verdict {
	if p.QKey != m.attr.QKey {
		return BadQKey
	}
	if f, why := m.placeDatagram(p, shape); f != noFault {
		return m.dropOrFail(p, f, why)
	}
	c := m.received(p, shape, ib.GRHSize+p.Length)
	c.SrcQPN, c.SLID = p.SrcQPN, p.SLID
	if p.Address != nil {
		c.SL = p.Address.SL
	}
	if p.GRH != nil {
		c.Flags |= uint8(ib.WCGRH)
	}
	m.config.Queues.CompleteRecv(c)
	return Accepted
}

func (m *Machine) placeDatagram(p *Packet, shape wire.Shape) (fault, error) {
	r := &m.resp
	switch {
	case shape.Kind != wire.Send || p.Length > m.mtu():
		return badOpcode, fmt.Errorf("%v of %d B is not a datagram within the MTU of %v", p.Opcode, p.Length, m.attr.PathMTU)
	case !m.holdReceive():
		return noReceive, nil
	}
	list := r.receive.SGList
	if room := rules.Length(list); room < ib.GRHSize+p.Length {
		return badLength, fmt.Errorf("a datagram of %d B needs a receive of %d B, because the first 40 B are kept for the GRH, and receive %d has %d B",
			p.Length, ib.GRHSize+p.Length, r.receive.WRID, room)
	}
	spans, err := m.config.RecvMemory.Local(r.spans[:0], list, 0, ib.GRHSize, ib.AccessLocalWrite)
	header := len(spans)
	if err == nil {
		spans, err = m.config.RecvMemory.Local(spans, list, ib.GRHSize, p.Length, ib.AccessLocalWrite)
	}
	if err == nil && p.GRH != nil {
		spans = append(spans, memreg.Bytes(p.GRH[:]))
		err = memreg.Copy(spans[:header], spans[len(spans)-1:])
		spans = spans[:len(spans)-1]
	}
	if r.spans = spans; err == nil {
		err = memreg.Copy(spans[header:], p.Payload)
	}
	if err != nil {
		return badReceive, fmt.Errorf("receive buffer: %w", err)
	}
	return noFault, nil
}
