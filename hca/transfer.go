package hca

import (
	"errors"
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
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
	if q.scheduled {
		return
	}
	cl := q.client
	if len(cl.ready) == 0 {
		a.ready = append(a.ready, cl)
	}
	q.scheduled, cl.ready = true, append(cl.ready, q)
}

// takeTurns gives one turn to each client that waits for one, and reports whether
// any did. So a client with many busy queue pairs gets no more than one with few.
func (a *adapter) takeTurns() bool {
	a.taking, a.ready = a.ready, emptied(a.taking)
	for _, cl := range a.taking {
		q := cl.nextReady()
		if len(cl.ready) > 0 {
			a.ready = append(a.ready, cl)
		}
		if !q.unplugged && !q.out.idle() && a.revoke(q.out) {
			a.takeTurn(q)
			a.settle()
		}
	}
	return len(a.taking) > 0
}

func (cl *client) nextReady() *queuePair {
	q := cl.ready[cl.turns]
	q.scheduled = false
	if cl.turns++; 2*cl.turns >= len(cl.ready) {
		cl.ready, cl.turns = slices.Delete(cl.ready, 0, cl.turns), 0
	}
	return q
}

// takeTurn carries packets between q and its peer. Responses go first, so each
// request is over before the next begins, as on the direct lane.
func (a *adapter) takeTurn(q *queuePair) {
	a.touch(q)
	q.machine.HandleTimeout(a.clock)
	q.machine.Flush()
	if q.usesSubnet() {
		q.wake()
		return
	}
	if q.isFar() {
		a.takeFarTurn(q)
		return
	}
	peer, p := a.qps[q.dest], &a.packet
	if peer != nil && (peer.isFar() || a.modelled) {
		peer = nil
	}
	if peer != nil && a.batch.begin(q, peer) {
		defer a.batch.end()
	}
	for spent := uint64(0); ; {
		from := q
		switch {
		// An acknowledgement is cheap, and completes what this turn has paid for.
		case peer != nil && (spent < bytesPerTurn || !peer.machine.OwesData()) && peer.machine.NextResponse(p):
			from = peer
		case spent >= bytesPerTurn:
			a.schedule(q)
			return
		case q.waitsForRoom() || !q.machine.NextRequest(a.clock, p):
			return
		}
		spent += uint64(a.carry(from, p)) * (packetCost + p.Length)
	}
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
				a.retries.set(&q.timer, q.machine.Deadline())
				a.lend(q)
			}
		}
		a.touched = emptied(a.touched)
		a.publish()
	}
	a.taken = 0
	a.announceEvents()
}

func (q *queuePair) publishState() {
	a, state := q.client.adapter, q.machine.State()
	if state == q.published || q.unplugged {
		return
	}
	q.published = state
	q.SetState(state)
	if state == ib.StateErr {
		a.revoke(q.out)
		a.revoke(q.in)
		// A receive that was posted before the state showed rang no doorbell.
		q.machine.Flush()
	}
	if why := q.machine.Failure(); why != nil && !errors.Is(why, ib.StatusWRFlushErr) {
		q.explain(ctl.FailedQP, why)
	}
}
