//go:build linux

package hca_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

// moment is how far a poster gets with a send on the direct lane. They lie a few
// instructions apart, so a real SIGKILL hardly ever falls between them.
type moment int

const (
	entered   moment = iota
	noted            // which shared receive it is about to claim
	claimed          // that receive
	advanced         // its send queue
	published        // the completion
	counted          // the completion, for its work queue
	finished         // the completion, but for waking the reader
)

func (m moment) String() string {
	return [...]string{"entered", "noted", "claimed", "advanced", "published", "counted", "finished"}[m]
}

// sendUntil does by hand what package direct does for an empty send, and stops after last.
func (h *hand) sendUntil(q *handQP, last moment) {
	var route ctl.Route
	fds, err := h.client.Exchange(ctl.OpRoute, ctl.Handle{Handle: uint32(q.Num)}, nil, &route)
	check(h.t, err)
	defer sys.CloseAll(fds...)
	if gate := q.shared.Gate(); gate != route.Number {
		h.t.Fatalf("the gate holds %d; want the route, %d", gate, route.Number)
	}
	peer, progress := mapArena(h.t, fds[0]), &q.shared.Progress
	q.shared.Enter()

	var receive ring.Receive
	if route.SRQ.Offset == 0 {
		receives := peer.QP(route.Layout).Recv
		receives.Get(progress.Received, &receive)
	} else if srq := peer.SRQ(route.SRQ); srq.Peek(&receive) && last >= noted {
		progress.Claim, progress.ClaimFor = receive.Position, progress.Received+1
		if last >= claimed && !srq.Claim(&receive, route.RecvQueue) {
			h.t.Fatal("the claim failed")
		}
	}
	if last >= advanced {
		progress.Packets++
		progress.Sent++
	}
	if last < published {
		return
	}
	// Publishing is one call, so the stores that would not have happened are undone.
	const slotSize = 64
	header := peer[route.RecvCQ.Ring:][:ring.CQLayout{Depth: 1}.RingSize()-slotSize]
	before, received := bytes.Clone(header), progress.Received
	writer := peer.Writer(route.RecvCQ.Layout, route.RecvCQ.Ring, [ring.Listeners]sys.FD{sys.NoFD, sys.NoFD})
	writer.Push(&ring.Completion{WRID: receive.WRID, Position: receive.Position, Queue: route.RecvQueue, Opcode: ib.WCRecv}, &received)
	if last >= counted {
		progress.Received = received
	}
	if last < finished {
		copy(header, before)
	}
}

func TestPosterDiesWithinASend(t *testing.T) {
	for last := entered; last <= finished; last++ {
		for _, shared := range []bool{true, false} {
			if shared || last != noted && last != claimed {
				t.Run(fmt.Sprintf("%v/srq=%v", last, shared), func(t *testing.T) { testPosterDies(t, last, shared) })
			}
		}
	}
}

func testPosterDies(t *testing.T, last moment, shared bool) {
	const receives = 4
	socket := startHost(t, nil)
	e, h := openEnd(t, socket), openHand(t, socket)
	var srq *verbs.SRQ
	if shared {
		var err error
		srq, err = e.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: receives})
		check(t, err)
	}
	supply := func(qp *verbs.QP, first, end uint64) {
		t.Helper()
		post := qp.PostRecv
		if shared {
			post = srq.PostRecv
		}
		for id := first; id < end; id++ {
			_, err := post(verbs.RecvWR{WRID: id})
			check(t, err)
		}
	}
	var next uint64
	want := func(qp *verbs.QP, status verbs.Status) {
		t.Helper()
		if wc := e.wait(t); wc.WRID != next || wc.Status != status || wc.QPN != qp.Num() {
			t.Fatalf("receive %d completed on qp %v with %v; want %d on qp %v with %v", wc.WRID, wc.QPN, wc.Status, next, qp.Num(), status)
		}
		next++
	}

	widow := e.newQP(t, srq)
	q := h.accept(widow)
	supply(widow, 0, receives)
	check(t, e.cq.ReqNotify(false))
	h.sendUntil(q, last)
	h.die()
	awaitClients(t, socket, 1)

	if last >= published {
		_, err := e.channel.GetCQEvent(patiently(t))
		check(t, err)
	}
	// Before any poll, since the reader would drop a second completion of one that it has seen.
	check(t, widow.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
	if last >= published {
		want(widow, verbs.StatusSuccess)
	}
	if shared && last >= claimed && last < published {
		want(widow, verbs.StatusWRFlushErr)
	}
	for !shared && next < receives {
		want(widow, verbs.StatusWRFlushErr)
	}

	// The next producer gets the dead one's ring, and what is left in the shared queue.
	heir, qp := openEnd(t, socket), e.newQP(t, srq)
	out := heir.newQP(t, nil)
	join(t, out, qp)
	end := next + receives
	supply(qp, receives, end)
	for next < end {
		if status := heir.do(t, out, verbs.SendWR{Opcode: verbs.OpSend}); status != verbs.StatusSuccess {
			t.Fatalf("the next producer's send gave %v", status)
		}
		want(qp, verbs.StatusSuccess)
	}
	if n, err := e.cq.Poll(make([]verbs.WC, 1)); n > 0 || err != nil {
		t.Errorf("a last poll gave %d completions, and error %v", n, err)
	}
	if totals := inspect(t, socket).Totals; totals.Daemon > 0 {
		t.Errorf("the next producer did not use the direct lane: %+v", totals)
	}
}

// Closing or resetting the queue pair discards the completion, and must still free the receive's slot.
func TestReceiveThatADeadPosterClaimedIsFreed(t *testing.T) {
	for name, discard := range map[string]func(*verbs.QP) error{
		"close": (*verbs.QP).Close,
		"reset": func(qp *verbs.QP) error { return qp.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState) },
	} {
		t.Run(name, func(t *testing.T) {
			socket := startHost(t, nil)
			e, h := openEnd(t, socket), openHand(t, socket)
			srq, err := e.pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: 1})
			check(t, err)
			_, err = srq.PostRecv(verbs.RecvWR{})
			check(t, err)
			widow := e.newQP(t, srq)
			h.sendUntil(h.accept(widow), claimed)
			h.die()

			check(t, discard(widow))
			if _, err := srq.PostRecv(verbs.RecvWR{}); err != nil {
				t.Errorf("the slot is lost: %v", err)
			}
		})
	}
}
