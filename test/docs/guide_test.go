//go:build linux

package docs

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// These tests hold the snippets of docs/verbs.md.

func want[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v; want %v", got, want)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestFromOpeningToACompletion(t *testing.T) {
	f, ctx := verbstest.New(t, nil), patient(t)
	t.Setenv("HCAD_SOCKET", f.Config().Socket)
	other := f.End(nil)

	dev := must(verbs.Open(ctx, "", nil)) // the first device
	defer dev.Close()                     // and with it all of its objects
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(verbs.CQInitAttr{CQE: 256}))

	mr := must(pd.AllocMR(4096, verbs.AccessLocalWrite|verbs.AccessRemoteWrite))
	buf := make([]byte, 64)
	heap := must(pd.RegMR(buf, verbs.MRAttr{Access: verbs.AccessLocalWrite}))

	peer, region := other.QP.Endpoint(), other.MR.Remote()

	qp := must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	check(qp.Connect(peer, nil)) // the peer does the same with qp.Endpoint()

	check(other.QP.Connect(qp.Endpoint(), nil))

	must(qp.PostRecv(verbs.RecvWR{WRID: 1, SGList: []verbs.SGE{heap.SGE(0, len(buf))}}))
	n := copy(mr.Bytes(), "hello")
	must(qp.PostSend(verbs.SendWR{
		WRID:   2,
		Opcode: verbs.OpRDMAWrite,
		Flags:  verbs.SendSignaled,
		SGList: []verbs.SGE{mr.SGE(0, n)},
		Remote: region.At(0),
	}))

	var wcs [16]verbs.WC
	for _, wc := range wcs[:must(cq.Wait(ctx, wcs[:]))] {
		if wc.Err() != nil {
			check(qp.Explain())
		}
	}

	want(t, wcs[0].WRID, 2)
	want(t, string(other.MR.Bytes()[:n]), "hello")
	check(complete(other, sendOf(other, n)))
	must(cq.Wait(ctx, wcs[:]))
	want(t, string(buf[:wcs[0].ByteLen]), "hello")
}

func TestDatagram(t *testing.T) {
	f := verbstest.New(t, nil)
	a, b := f.End(&verbstest.PairConfig{Type: verbs.UD}), f.End(&verbstest.PairConfig{Type: verbs.UD})

	const qkey = 0x1234
	check(a.QP.Activate(qkey))
	check(b.QP.Activate(qkey))
	must(b.QP.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{b.MR.SGE(0, verbs.GRHSize+64)}}))

	ah := must(a.PD.CreateAH(b.QP.Endpoint().AHAttr(1)))
	defer ah.Close()
	to := verbs.UDDest{AH: ah, QPN: b.QP.Num(), QKey: qkey}
	must(a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Inline: []byte("hello"), UD: to}))
	payload := b.MR.Bytes()[verbs.GRHSize:b.Wait().ByteLen]

	want(t, string(payload), "hello")
}

func TestChannel(t *testing.T) {
	f, ctx := verbstest.New(t, nil), patient(t)
	a := f.End(nil)
	dev := f.Open("")
	defer dev.Close()

	channel := must(dev.CreateCompChannel())
	cq := must(dev.CreateCQ(verbs.CQInitAttr{CQE: 256, Channel: channel}))
	check(cq.ReqNotify(false))

	qp := must(must(dev.AllocPD()).CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	check(errors.Join(qp.Connect(a.QP.Endpoint(), nil), a.QP.Connect(qp.Endpoint(), nil)))
	must(qp.PostRecv(verbs.RecvWR{WRID: 7}))
	check(complete(a, sendOf(a, 0)))
	var wcs [16]verbs.WC
	var handled []verbs.WC
	handle := func(wcs []verbs.WC) { handled = append(handled, wcs...) }

	ready := must(channel.GetCQEvent(ctx))
	check(ready.ReqNotify(false)) // before polling, so that nothing slips in between
	for n := must(ready.Poll(wcs[:])); n > 0; n = must(ready.Poll(wcs[:])) {
		handle(wcs[:n])
	}

	want(t, len(handled), 1)
	want(t, handled[0].WRID, 7)
}

func TestSharedReceiveQueue(t *testing.T) {
	f, ctx := verbstest.New(t, nil), patient(t)
	a, b := f.End(nil), f.End(nil)
	dev, pd, cq, mr := b.Device, b.PD, b.CQ, b.MR
	defer dev.Close()

	srq := must(pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: 64}))
	qp := must(pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq, SRQ: srq}))
	for i := range 64 {
		must(srq.PostRecv(verbs.RecvWR{WRID: uint64(i), SGList: []verbs.SGE{mr.SGE(i*256, 256)}}))
	}
	check(srq.SetLimit(16)) // one EventSRQLimitReached, when fewer are left

	check(errors.Join(qp.Connect(a.QP.Endpoint(), nil), a.QP.Connect(qp.Endpoint(), nil)))
	for i := range 49 {
		check(complete(a, sendOf(a, 8)))
		want(t, b.Wait().WRID, uint64(i))
	}
	refilled := false
	refill := func(low *verbs.SRQ) { refilled = low == srq }

	switch event := must(dev.GetAsyncEvent(ctx)); event.Type {
	case verbs.EventSRQLimitReached:
		refill(event.SRQ)
	case verbs.EventQPAccessErr, verbs.EventDeviceFatal:
		check(event.Why)
	}

	want(t, refilled, true)
}

func TestWindow(t *testing.T) {
	a, b := verbstest.New(t, nil).Pair(nil)
	pd, qp, mr := b.PD, b.QP, b.MR

	mw := must(pd.AllocMW(verbs.MWType2))
	defer mw.Close()
	bind := &verbs.MWBind{MW: mw, MR: mr, Addr: mr.Addr(), Length: 512, Access: verbs.AccessRemoteWrite}
	must(qp.PostSend(verbs.SendWR{Opcode: verbs.OpBindMW, Flags: verbs.SendSignaled, Bind: bind}))
	grant := verbs.RemoteRegion{Addr: mr.Addr(), Length: 512, RKey: mw.RKey()} // for the peer

	want(t, b.Wait().Status, verbs.StatusSuccess)
	check(complete(a, writeOf(a, 512, grant.At(0))))
	want(t, errors.Is(complete(a, writeOf(a, 513, grant.At(0))), verbs.StatusRemAccessErr), true)
}

func TestPartition(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Ports: 2, PKeys: []verbs.PKey{0x8001}})
	a, b := f.End(nil), f.End(nil)
	for _, qp := range []*verbs.QP{a.QP, b.QP} {
		const toInit = verbs.AttrState | verbs.AttrPort | verbs.AttrPKeyIndex | verbs.AttrAccessFlags
		check(qp.Modify(verbs.QPAttr{State: verbs.StateInit, Port: 2, PKeyIndex: 1}, toInit))

		want(t, qp.Endpoint().LID, 2)
	}
	check(errors.Join(a.QP.Connect(b.QP.Endpoint(), nil), b.QP.Connect(a.QP.Endpoint(), nil)))
	check(complete(a, writeOf(a, 8, b.MR.Remote().At(0))))
	want(t, must(a.QP.Query()).PKeyIndex, 1)
}

func TestPortFailure(t *testing.T) {
	fabric := verbstest.New(t, nil)
	a, b := fabric.Pair(nil)
	fabric.SetPortState("hca0", 1, false)

	must(a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte("x"), Remote: b.MR.Remote().At(0)}))
	if wc := a.Wait(); wc.Status != verbs.StatusRetryExcErr {
		t.Errorf("a write through a dead port gave %v", wc.Status)
	}
}
