//go:build linux

package hca_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
)

// Package verbs never has two such calls open on one object. Each that waits for the
// poster finds a world that the others have changed, or a client that has gone.
func TestCallsPileUpBehindAStoppedPoster(t *testing.T) {
	socket := startHost(t, nil)
	b := newBystanders(t, socket)
	for seed := range uint64(100) {
		pileUp(t, socket, b, rand.New(rand.NewPCG(seed, 0)))
		awaitClients(t, socket, 2)
	}
}

func pileUp(t *testing.T, socket string, b *bystanders, random *rand.Rand) {
	owner, poster := openHand(t, socket), openHand(t, socket)
	var srq ctl.SRQ
	owner.call(ctl.OpCreateSRQ, ctl.CreateSRQ{PD: owner.pd.Handle, Depth: depth}, &srq)
	owner.arena.Supplier(srq.Layout).Put(1, nil)
	in, out := owner.newQP(ib.RC, srq.Handle), poster.newQP(ib.RC, 0)
	owner.connect(in, out.Num, 0)
	poster.connect(out, in.Num, 0)
	poster.sendUntil(out, moment(random.IntN(int(finished)+1)))

	move := func(q *handQP, state ib.QPState) ctl.ModifyQP {
		return ctl.ModifyQP{Num: q.Num, Mask: ib.AttrState, Attr: ctl.QPAttr{State: state}}
	}
	var open sync.WaitGroup
	for range 6 {
		h, q := owner, in
		if random.IntN(4) == 0 {
			h, q = poster, out
		}
		calls := []struct {
			op      ctl.Op
			request any
		}{
			{ctl.OpModifyQP, move(q, ib.StateReset)}, {ctl.OpModifyQP, move(q, ib.StateErr)}, {ctl.OpDestroyQP, q.Num},
			{ctl.OpResizeCQ, ctl.ResizeCQ{Handle: h.cq.Handle, Depth: depth}}, {ctl.OpOverrunCQ, h.cq.Handle},
			{ctl.OpDestroyCQ, h.cq.Handle}, {ctl.OpDestroySRQ, srq.Handle}, {ctl.OpDeregMR, h.keys}, {ctl.OpRoute, q.Num},
			{ctl.OpSetPort, ctl.SetPort{Port: 1, Up: true}}, {ctl.OpInspect, nil}, {ctl.OpClose, nil},
		}
		call := calls[random.IntN(len(calls))]
		open.Go(func() {
			if err := h.client.Call(call.op, call.request); errors.Is(err, os.ErrClosed) && !h.died.Load() {
				t.Errorf("request %d was never answered", call.op)
			}
		})
		b.wantUnharmed(t)
	}

	if random.IntN(3) == 0 {
		owner.die()
		b.wantUnharmed(t)
	}
	if random.IntN(2) == 0 {
		poster.die()
	} else if _, busy := out.shared.Busy(); busy {
		out.shared.Leave()
	}
	open.Wait()
	if t.Failed() {
		t.FailNow()
	}
	owner.die()
	poster.die()
}
