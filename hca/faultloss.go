package hca

import (
	"fmt"
	"log/slog"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fault"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// toldLosses are a queue pair's latest explanation for each kind of packet, so that a steady loss makes no new ones.
type toldLosses [wire.AtomicAck + 1]struct {
	rule *rule
	dest ib.QPN
	text error
}

// lossBy returns why a packet that a rule strikes does not arrive.
func lossBy(r *rule) error {
	switch r.Kind {
	case fault.Corrupt:
		return fmt.Errorf("%v damaged it, so it failed its ICRC", r)
	case fault.Down, fault.Flap:
		return fmt.Errorf("%v took a link on its way down", r)
	case fault.Partition:
		return fmt.Errorf("%v separates its sender from its receiver", r)
	}
	return fmt.Errorf("%v struck it", r)
}

// loseTo counts and explains a parcel that a rule has lost.
func (a *adapter) loseTo(r *rule, p *parcel) {
	from, to := a.ends(p)
	if from.counts.drops[udp.InjectedLoss]++; p.letter == nil {
		p.flow.sender.explainLoss(r, &p.packet, to)
	} else if u := p.letter.by; u != nil {
		why := fmt.Sprintf("a connection manager's message from %v was dropped: %v", from, r.why)
		u.explainAt(slog.LevelDebug, ctl.ErrorReport{Kind: ctl.Dropped, Why: why})
	}
}

// explainLoss is dropped for a packet that a fault has lost on its way to a port, which may be nil.
// Only the first such loss is logged as others are.
func (q *queuePair) explainLoss(r *rule, p *qp.Packet, at *port) {
	first := q.luck.told == nil
	if first {
		q.luck.told = new(toldLosses)
	}
	kind := p.Opcode.Shape().Kind
	told := &q.luck.told[kind]
	if told.rule != r || told.dest != p.DestQPN {
		told.rule, told.dest = r, p.DestQPN
		told.text = fmt.Errorf("%s from qp %v to qp %v was dropped: %w", aPacketOf(p.Opcode), q.num, p.DestQPN, r.why)
	}
	q.drops++
	if q.lastDrop = told.text; !kind.IsResponse() {
		q.machine.Note(told.text)
	}
	if to := q.client.adapter.qps[p.DestQPN]; to != nil && at != nil && to.port == at && (to.dest == q.num || to.client.user == q.client.user) {
		if to.lastDrop = told.text; kind.IsResponse() {
			to.machine.Note(told.text)
		}
	}
	if first {
		q.explain(ctl.Dropped, told.text)
	} else {
		q.client.user.explainAt(slog.LevelDebug, ctl.ErrorReport{Kind: ctl.Dropped, PID: q.client.pid, QPN: uint32(q.num), Why: told.text.Error()})
	}
}
