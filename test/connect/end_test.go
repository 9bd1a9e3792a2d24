//go:build linux

package connect

import (
	"bytes"
	"crypto/rand"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

const (
	regionSize = 16 << 10
	allAccess  = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
)

// end is an identifier with a queue pair, and all that that needs.
type end struct {
	*rdmacm.ID
	w  *world
	pd *verbs.PD
	cq *verbs.CQ
	mr *verbs.MR
	qp *verbs.QP
}

func (w *world) equip(id *rdmacm.ID) *end {
	w.Helper()
	e := &end{ID: id, w: w}
	var err error
	e.pd, err = id.Device().AllocPD()
	w.closeLater(e.pd, err)
	e.cq, err = id.Device().CreateCQ(verbs.CQInitAttr{CQE: 16})
	w.closeLater(e.cq, err)
	e.mr, err = e.pd.AllocMR(regionSize, allAccess)
	w.closeLater(e.mr, err)
	e.qp, err = id.CreateQP(e.pd, verbs.QPInitAttr{SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true})
	w.closeLater(id, err)
	return e
}

func (e *end) postRecv() {
	e.w.Helper()
	_, err := e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.mr.SGE(0, regionSize)}})
	check(e.w, err)
}

func (e *end) wait() verbs.WC {
	e.w.Helper()
	var wc [1]verbs.WC
	_, err := e.cq.Wait(e.w.ctx, wc[:])
	check(e.w, err)
	return wc[0]
}

func (e *end) try(wr verbs.SendWR) verbs.Status {
	e.w.Helper()
	_, err := e.qp.PostSend(wr)
	check(e.w, err)
	return e.wait().Status
}

func (e *end) do(wr verbs.SendWR) {
	e.w.Helper()
	if status := e.try(wr); status != verbs.StatusSuccess {
		e.w.Fatalf("a %v gave %v: %v", wr.Opcode, status, e.qp.Explain())
	}
}

func (e *end) attr() verbs.QPAttr {
	e.w.Helper()
	attr, err := e.qp.Query()
	check(e.w, err)
	return attr
}

// transfer checks a send, a write and a read, each of several packets.
func (e *end) transfer(peer *end) {
	e.w.Helper()
	for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpRDMAWrite, verbs.OpRDMARead} {
		source := e.mr.Bytes()
		if op == verbs.OpRDMARead {
			source = peer.mr.Bytes()
		}
		rand.Read(source)
		sent := bytes.Clone(source)
		if op == verbs.OpSend {
			peer.postRecv()
		}
		e.do(verbs.SendWR{Opcode: op, SGList: []verbs.SGE{e.mr.SGE(0, regionSize)}, Remote: peer.mr.Remote().At(0)})
		if op == verbs.OpSend {
			want(e.w, "the length received", peer.wait().ByteLen, regionSize)
		}
		if !bytes.Equal(e.mr.Bytes(), sent) || !bytes.Equal(peer.mr.Bytes(), sent) {
			e.w.Fatalf("a %v did not carry its data", op)
		}
	}
}

// wantFlushed checks what became of a receive that was posted.
func (e *end) wantFlushed() {
	e.w.Helper()
	want(e.w, "the receive's status", e.wait().Status, verbs.StatusWRFlushErr)
	want(e.w, "the state", e.attr().State, verbs.StateErr)
}

// awaitEnd returns why the connection has ended.
func (e *end) awaitEnd() error {
	e.w.Helper()
	select {
	case <-e.Done():
	case <-e.w.ctx.Done():
		e.w.Fatal("the connection did not end")
	}
	return e.Err()
}

// disconnect ends a connection from e's side, and has the peer answer in kind.
func (e *end) disconnect(peer *end) {
	e.w.Helper()
	first := background(func() error { return e.Disconnect(e.w.ctx) })
	e.w.wantError(peer.awaitEnd(), rdmacm.ErrDisconnected)
	check(e.w, peer.Disconnect(e.w.ctx))
	check(e.w, <-first)
}
