//go:build linux

package conformance

import (
	"errors"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

var emptyWrite = verbs.SendWR{Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestACQAsDeepAsItsQueueNeverOverruns(t *testing.T) {
	const depth, total = 256, 20_000
	for _, l := range lanes {
		a, _ := verbstest.New(t, &hca.Config{NoDirect: !l.direct}).Pair(&verbstest.PairConfig{CQE: depth, Cap: verbs.QPCap{MaxSendWR: depth}})
		posted := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < total && (err == nil || errors.Is(err, verbs.ErrQueueFull)) && t.Context().Err() == nil; {
				var n int
				n, err = a.QP.PostSend(emptyWrite)
				i += n
			}
			posted <- err
		}()
		wcs := make([]verbs.WC, depth)
		for got := 0; got < total; {
			n, err := a.CQ.Wait(t.Context(), wcs)
			if got += n; err != nil {
				t.Fatalf("%s: after %d completions: %v", l.name, got, err)
			}
		}
		if err := <-posted; err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnEmptyMaskInResetChangesNothing(t *testing.T) {
	w, a, b := anyWorld(t, setup{unconnected: true})
	w.is(b.QP.Modify(verbs.QPAttr{State: verbs.StateInit}, 0), syscall.EINVAL, "lacks AttrState")
	w.connect()
	a.transfer(a.small(send))
}

func TestAQueueOfNoDepthIsNotMerelyFull(t *testing.T) {
	w, a, _ := anyWorld(t, setup{cap: verbs.QPCap{MaxInlineData: 256}})
	for field, err := range map[string]error{
		"MaxSendWR is 0": errOf(a.QP.PostSend(emptyWrite)), "MaxRecvWR is 0": errOf(a.QP.PostRecv(verbs.RecvWR{})),
	} {
		w.is(err, syscall.ENOMEM, field)
		w.equal("whether polling would cure it", errors.Is(err, verbs.ErrQueueFull), false)
	}
}

// selfConnected returns a queue pair that completes on cq.
func selfConnected(pd *verbs.PD, cq *verbs.CQ, srq *verbs.SRQ) *verbs.QP {
	qp := must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq, SRQ: srq}))
	return must(qp, qp.Connect(qp.Endpoint(), nil))
}

func TestAChannelHoldsAnEventOfEachOfManyQueues(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes 9,000 queue pairs")
	}
	const count = 9000 // over what a pipe holds by default
	device := verbstest.New(t, nil).Open("")
	defer device.Close()
	pd, ch := must(device.AllocPD()), must(device.CreateCompChannel())
	for range count {
		cq := must(device.CreateCQ(verbs.CQInitAttr{CQE: 1, Channel: ch}))
		must(must(selfConnected(pd, cq, nil), cq.ReqNotify(false)).PostSend(emptyWrite))
	}
	events := 0
	for must(ch.PollCQEvent()) != nil {
		events++
	}
	if events != count {
		t.Errorf("%d queues gave %d events", count, events)
	}
}

func TestAnOverrunCostsASharedQueueNoSlots(t *testing.T) {
	const depth = 16
	for _, l := range lanes {
		device := verbstest.New(t, &hca.Config{NoDirect: !l.direct}).Open("")
		pd, cq := must(device.AllocPD()), must(device.CreateCQ(verbs.CQInitAttr{CQE: 2}))
		srq := must(pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: depth}))
		qp := selfConnected(pd, cq, srq)
		must(srq.PostRecv(make([]verbs.RecvWR, 3)...))
		one := verbs.SendWR{Opcode: verbs.OpSend}
		must(qp.PostSend(one, one, one))
		if event := must(device.GetAsyncEvent(t.Context())); event.Type != verbs.EventCQErr {
			t.Fatalf("%s: got %v", l.name, event.Type)
		}
		if n, err := must(srq, qp.Close()).PostRecv(make([]verbs.RecvWR, depth)...); err != nil {
			t.Errorf("%s: the empty queue took %d of %d receives: %v", l.name, n, depth, err)
		}
		must(0, device.Close())
	}
}

func TestPeersCannotTakeAllOfAClientsQueueMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it opens 65 devices")
	}
	fabric := verbstest.New(t, &hca.Config{})
	device := fabric.Open("")
	defer device.Close()
	deepest := verbs.CQInitAttr{CQE: device.Info().MaxCQE}
	pd, cq := must(device.AllocPD()), must(device.CreateCQ(deepest))
	for range 64 {
		peer, qp := fabric.End(nil), must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
		must(0, errors.Join(qp.Connect(peer.QP.Endpoint(), nil), peer.QP.Connect(qp.Endpoint(), nil)))
		must(peer.QP.PostSend(emptyWrite))
		if wc := peer.Wait(); wc.Err() != nil {
			t.Fatal(peer.QP.Explain())
		}
	}
	if _, err := device.CreateCQ(deepest); err != nil {
		t.Error(err)
	}
}
