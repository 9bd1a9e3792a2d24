//go:build linux

package hca_test

import (
	"bytes"
	"crypto/rand"
	"testing"

	"github.com/softhca/softhca/verbs"
)

// end is a client that keeps to the rules.
type end struct {
	dev     *verbs.Device
	pd      *verbs.PD
	channel *verbs.CompChannel
	cq      *verbs.CQ
	mr      *verbs.MR
}

func openEnd(t testing.TB, socket string) *end {
	t.Helper()
	e := new(end)
	var err error
	e.dev, err = verbs.Open(patiently(t), "", &verbs.Config{Socket: socket})
	check(t, err)
	t.Cleanup(func() { check(t, e.dev.Close()) })
	e.pd, err = e.dev.AllocPD()
	check(t, err)
	e.channel, err = e.dev.CreateCompChannel()
	check(t, err)
	e.cq, err = e.dev.CreateCQ(verbs.CQInitAttr{CQE: 256, Channel: e.channel})
	check(t, err)
	e.mr, err = e.pd.AllocMR(regionSize, allAccess)
	check(t, err)
	return e
}

func (e *end) newQP(t testing.TB, srq *verbs.SRQ) *verbs.QP {
	t.Helper()
	qp, err := e.pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, SRQ: srq, SignalAll: true})
	check(t, err)
	return qp
}

func join(t testing.TB, a, b *verbs.QP) {
	t.Helper()
	check(t, a.Connect(b.Endpoint(), nil))
	check(t, b.Connect(a.Endpoint(), nil))
}

// accept connects a hand's new queue pair to qp.
func (h *hand) accept(qp *verbs.QP) *handQP {
	h.t.Helper()
	q, there := h.newQP(verbs.RC, 0), qp.Endpoint()
	h.connect(q, there.QPN, there.PSN)
	there.QPN, there.PSN, there.MTU = q.Num, 0, verbs.MTU1024
	check(h.t, qp.Connect(there, nil))
	return q
}

func (e *end) wait(t testing.TB) verbs.WC {
	t.Helper()
	var wc [1]verbs.WC
	_, err := e.cq.Wait(patiently(t), wc[:])
	check(t, err)
	return wc[0]
}

// do runs a request, and returns its status.
func (e *end) do(t testing.TB, qp *verbs.QP, wr verbs.SendWR) verbs.Status {
	t.Helper()
	_, err := qp.PostSend(wr)
	check(t, err)
	return e.wait(t).Status
}

// bystanders are two clients that have nothing to do with any other.
type bystanders struct {
	from, to *end
	out, in  *verbs.QP
}

func newBystanders(t testing.TB, socket string) *bystanders {
	t.Helper()
	b := &bystanders{from: openEnd(t, socket), to: openEnd(t, socket)}
	b.out, b.in = b.from.newQP(t, nil), b.to.newQP(t, nil)
	join(t, b.out, b.in)
	return b
}

// wantUnharmed checks that a message arrives intact, and that a control call is answered.
func (b *bystanders) wantUnharmed(t testing.TB) {
	t.Helper()
	const size = 5000
	sent := b.from.mr.Bytes()[:size]
	rand.Read(sent)
	_, err := b.in.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{b.to.mr.SGE(0, size)}})
	check(t, err)
	if status := b.from.do(t, b.out, verbs.SendWR{Opcode: verbs.OpSend, SGList: []verbs.SGE{b.from.mr.SGE(0, size)}}); status != verbs.StatusSuccess {
		t.Fatalf("a bystander's send gave %v: %v", status, b.out.Explain())
	}
	if wc := b.to.wait(t); wc.Err() != nil || wc.ByteLen != size || !bytes.Equal(b.to.mr.Bytes()[:size], sent) {
		t.Fatalf("a bystander's message was damaged: %+v", wc)
	}
	check(t, b.in.Explain())
}
