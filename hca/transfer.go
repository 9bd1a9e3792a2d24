package hca

import (
	"errors"
	"fmt"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/qp"
)

const (
	// burst is the most that one copy between local ports moves.
	burst = 1 << 20
	// A turn ends after this much, so that one queue pair cannot starve the others.
	bytesPerTurn = burst
	// packetCost counts against a turn for each packet, besides its payload.
	packetCost = bytesPerTurn / 128
)

// schedule gives a queue pair a turn.
func (a *adapter) schedule(q *queuePair) {
	if !q.scheduled {
		q.scheduled = true
		a.ready = append(a.ready, q)
	}
}

// takeTurns gives one turn to each queue pair that waits for one, and reports whether any did.
func (a *adapter) takeTurns() bool {
	a.taking, a.ready = a.ready, emptied(a.taking)
	for _, q := range a.taking {
		q.scheduled = false
		if !q.unplugged && !q.out.idle() && a.revoke(q.out) {
			a.takeTurn(q)
			a.settle()
		}
	}
	return len(a.taking) > 0
}

// takeTurn carries packets between q and its peer. Responses go first, so each
// request is over before the next begins, as on the direct lane.
func (a *adapter) takeTurn(q *queuePair) {
	a.touch(q)
	q.machine.HandleTimeout(a.now)
	q.machine.Flush()
	peer, p := a.qps[q.dest], &a.packet
	for spent := uint64(0); ; spent += packetCost + p.Length {
		from := q
		// An acknowledgement is cheap, and completes what this turn has paid for.
		if peer != nil && (spent < bytesPerTurn || !peer.machine.OwesData()) && peer.machine.NextResponse(p) {
			from = peer
		} else if spent >= bytesPerTurn {
			a.schedule(q)
			return
		} else if !q.machine.NextRequest(a.now, p) {
			return
		}
		a.carry(from, p)
	}
}

// carry delivers a packet over the link between local ports.
func (a *adapter) carry(from *queuePair, p *qp.Packet) {
	a.touch(from)
	to, err := a.destination(from)
	if err != nil {
		from.machine.Note(err)
		return
	}
	if !p.Opcode.Shape().Kind.IsResponse() && !a.revoke(to.in) {
		return // a stray packet, while the true peer's poster is at work
	}
	a.touch(to)
	switch verdict := to.machine.HandlePacket(a.now, p); {
	case verdict == qp.Unreadable:
		from.machine.SourceFailed(p)
	case verdict != qp.WrongState && to.dest != from.num:
		from.machine.Note(fmt.Errorf("the peer, qp %v, is connected to qp %v, and answers there; its DestQPN must be %v",
			to.num, to.dest, from.num))
	case verdict != qp.Accepted:
		if why := to.machine.ExplainVerdict(verdict, p); why != nil {
			from.machine.Note(why)
		}
	}
}

// destination returns the queue pair that accepts from's packets.
func (a *adapter) destination(from *queuePair) (*queuePair, error) {
	to := a.qps[from.dest]
	switch {
	case from.remote == nil:
		return nil, from.unreachable
	case to == nil || to.port != nil && to.port != from.remote:
		return nil, fmt.Errorf("the port with LID %d has no qp %v: it was closed, its process died, or DestQPN is wrong",
			from.remote.lid, from.dest)
	case to.unreachable != nil:
		return nil, fmt.Errorf("the peer, qp %v, cannot answer: %w", to.num, to.unreachable)
	case to.remote != nil && to.remote != from.port:
		return nil, fmt.Errorf("the peer, qp %v, is connected to LID %d, and this end is at LID %d", to.num, to.remote.lid, from.port.lid)
	}
	return to, nil
}

// touch notes that a queue pair's machine may have changed.
func (a *adapter) touch(q *queuePair) {
	if !q.touched {
		q.touched = true
		a.touched = append(a.touched, q)
	}
}

// settle shows clients what the machines have done. States and lanes come before
// completions, so that whoever polls one finds its consequences in place.
func (a *adapter) settle() {
	for len(a.touched)+len(a.staged) > 0 {
		for i := 0; i < len(a.touched); i++ { // taking a lane back touches more
			q := a.touched[i]
			if q.touched = false; !q.unplugged {
				q.publishState()
				a.timers.set(&q.timer, q.machine.Deadline())
				a.lend(q)
			}
		}
		a.touched = emptied(a.touched)
		a.publish()
	}
}

func (q *queuePair) publishState() {
	a, state := q.client.adapter, q.machine.State()
	if state == q.published || q.unplugged {
		return
	}
	q.published = state
	q.SetState(state)
	if state != ib.StateErr {
		return
	}
	a.revoke(q.out)
	a.revoke(q.in)
	// A receive that was posted before the state showed rang no doorbell.
	q.machine.Flush()
	if why := q.machine.Failure(); !errors.Is(why, ib.StatusWRFlushErr) {
		a.failures.report("queue pair failed", q.client.pid, why, "qp", q.num)
	}
}
