package qp

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
)

// fault is why the responder does not execute a packet.
type fault uint8

const (
	noFault fault = iota
	noReceive
	badOpcode
	notGranted
	inadmissible
	badLength
	badKey
	receiveTooShort
	badReceive
	badInvalidation
)

// consequences gives what a fatal fault does. The responder's user learns of it
// from the receive that the message holds, or else from an event.
var consequences = [...]struct {
	reply  wire.Syndrome
	status ib.Status
	event  ib.EventType
}{
	badOpcode:       {wire.NAKInvalidRequest, ib.StatusRemInvReqErr, ib.EventQPReqErr},
	notGranted:      {wire.NAKInvalidRequest, ib.StatusRemInvReqErr, ib.EventQPReqErr},
	inadmissible:    {wire.NAKInvalidRequest, ib.StatusRemInvReqErr, ib.EventQPAccessErr},
	badLength:       {wire.NAKInvalidRequest, ib.StatusRemInvReqErr, ib.EventQPAccessErr},
	badKey:          {wire.NAKRemoteAccess, ib.StatusLocAccessErr, ib.EventQPAccessErr},
	receiveTooShort: {reply: wire.NAKInvalidRequest, status: ib.StatusLocLenErr},
	badReceive:      {reply: wire.NAKRemoteOp, status: ib.StatusLocProtErr},
	badInvalidation: {reply: wire.AckUnlimited, status: ib.StatusRemInvReqErr}, // the data has arrived
}

// refuse moves to ERR over the packet with this PSN.
func (m *Machine) refuse(psn ib.PSN, f fault, why error) {
	r, outcome := &m.resp, consequences[f]
	if m.transport == wire.RC {
		r.reply(outcome.reply, psn)
		r.verdict.why = why
	}
	if !r.holding {
		m.Fail(errs.New(nakStatuses[outcome.reply], "it refused a request from qp %v: %v", m.attr.DestQPN, why))
		m.config.Adapter.Raise(outcome.event)
		return
	}
	r.holding = false
	m.config.Queues.CompleteRecv(ring.Completion{WRID: r.receive.WRID, Position: r.receive.Position, Status: outcome.status})
	m.Fail(errs.New(outcome.status, "receive %d failed with %v: %v", r.receive.WRID, outcome.status, why))
}

func (m *Machine) flushReceives() {
	r := &m.resp
	for r.holding || m.config.Queues.NextRecv(&r.receive) {
		r.holding = false
		m.config.Queues.CompleteRecv(flushed(r.receive.WRID, r.receive.Position))
	}
}
