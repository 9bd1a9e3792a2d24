//go:build linux

package conformance

import (
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

const groupLID = 0xc001

var groupGID = verbs.GID{0xff, 0x12, 15: 1}

func (e *end) join() {
	qp := e.QP
	e.w.ok(qp.AttachMcast(groupGID, groupLID))
	e.w.Cleanup(func() { _ = qp.DetachMcast(groupGID, groupLID) }) // the case may have done so
}

func (e *end) aimAtGroup() {
	e.aim(verbs.Endpoint{GID: groupGID, LID: groupLID}.AHAttr(1), verbs.MulticastQPN)
}

// multicast sends one datagram, which exactly these members must get.
func (e *end) multicast(members ...*end) {
	e.w.Helper()
	wr, peer := e.small(sendImm), e.peer
	for _, e.peer = range members {
		e.peer.receive(e.peer.MR.SGE(kib+64*int(e.w.newID()), 48))
		e.model(unsignaled(wr))
	}
	e.peer = peer
	e.w.ledger[byDaemon]++
	e.expectSent(wr)
	e.submit(wr)
	e.w.settle()
}

var datagramCases = []testCase{
	{"sizes up to the MTU", ud, copies(0, 1, 3, 100, 4095, 4096)},
	{"the header carries the route", ud, func(w *world, a, b *end) {
		av := a.path.av
		av.SL, av.GRH.SGIDIndex, av.GRH.FlowLabel, av.GRH.TrafficClass, av.GRH.HopLimit = 5, 1, 0xabcde, 0x9c, 3
		a.aim(av, b.QP.Num())
		a.transfer(a.small(send))
	}},
	{"without a global route the first 40 bytes are left alone", ud, func(w *world, a, b *end) {
		a.aim(verbs.AHAttr{Port: 1, DLID: a.path.av.DLID}, b.QP.Num())
		copies(0, 100)(w, a, b)
	}},
	{"header and payload may be split anywhere", ud, func(w *world, a, b *end) {
		for _, first := range []int{1, 39, 40, 41} {
			b.receive(b.MR.SGE(100*first, first), verbs.SGE{}, b.MR.SGE(8*kib+100*first, 48-first))
			wr := a.small(send)
			wr.SGList, wr.Inline = nil, []byte("8 inline")
			a.post(wr)
		}
	}},
	{"a queue pair sends to itself", ud, func(w *world, a, b *end) {
		a.peer = a
		a.aim(a.QP.Endpoint().AHAttr(1), a.QP.Num())
		a.transfer(a.small(send))
	}},
	{"a receive without room for the header is kept for a shorter datagram", ud, func(w *world, a, b *end) {
		b.receive(b.MR.SGE(0, 100))
		a.postDropped(a.request(send, 0, 61, 0), "needs a receive of 101 B", "first 40 B")
		a.post(a.request(send, 0, 60, 0))
	}},
	{"a reply made from the completion arrives", ud, func(w *world, a, b *end) {
		global := a.path.av
		global.SL, global.GRH.SGIDIndex, global.GRH.FlowLabel = 2, 1, 7
		for _, av := range []verbs.AHAttr{global, {Port: 1, DLID: global.DLID}} {
			a.aim(av, b.QP.Num())
			b.receive(b.MR.SGE(0, 140))
			a.post(a.request(send, 0, 100, 0))
			wc := b.recvsDue[0] // settle proves that it is the real one
			w.settle()
			w.equal("the length", wc.ByteLen, 140)

			ah, err := b.PD.CreateAHFromWC(&wc, b.MR.Bytes(), 1)
			w.keep(ah, err)
			av.GRH.DGID, av.GRH.SGIDIndex, av.GRH.HopLimit = verbs.GID(b.image[8:]), 0, 0xff
			b.path = path{verbs.UDDest{AH: ah, QPN: wc.SrcQPN, QKey: qkey}, av}
			b.transfer(b.small(send))
			if av.IsGlobal {
				w.is(errOf(b.PD.CreateAHFromWC(&wc, b.MR.Bytes()[:39], 1)), syscall.EINVAL, "GRH")
			}
		}
		w.is(errOf(b.PD.CreateAHFromWC(&verbs.WC{}, b.MR.Bytes(), 1)), syscall.EINVAL, "not that of a datagram")
	}},
	{"the Q_Key must be the receiver's", ud, func(w *world, a, b *end) {
		before := w.firstPort(b.Device).QKeyViolations
		own := a.small(send)
		own.UD.QKey = verbs.QKeyOwn | 5
		a.transfer(own)
		w.ok(b.QP.Modify(verbs.QPAttr{QKey: 5}, verbs.AttrQKey))
		b.receive(b.MR.SGE(0, 48))
		for _, wr := range []verbs.SendWR{own, a.small(send)} {
			a.postDropped(wr, "Q_Key 0x1234", "has 0x5")
		}
		w.equal("the port's count", w.firstPort(b.Device).QKeyViolations, before+2)
		a.path.QKey = 5
		a.post(a.small(send))
		b.refuses(verbs.QPAttr{State: verbs.StateRTS, QKey: 0x80010000}, verbs.AttrQKey, syscall.EPERM, "top bit")
	}},
	{"a request needs an address handle of its own device", ud, func(w *world, a, b *end) {
		wr := a.small(send)
		wr.UD.AH = nil
		w.is(errOf(a.QP.PostSend(wr)), syscall.EINVAL, "needs UD.AH")
		wr.UD.AH = b.path.AH
		w.is(errOf(a.QP.PostSend(wr)), syscall.EINVAL, "another Device")
		w.is(errOf(a.PD.CreateAH(verbs.AHAttr{Port: 2})), syscall.EINVAL, "port is 2")
	}},
	{"each member of a group gets one copy, the sender too", ud, func(w *world, a, b *end) {
		_, d := w.another()
		a.aimAtGroup()
		a.postDropped(a.small(send), "no queue pair is attached")
		b.join()
		b.join()
		d.join()
		a.multicast(b, d)
		a.join()
		a.multicast(a, b, d)
		w.is(b.QP.Close(), syscall.EBUSY, "1 multicast groups")
		a.multicast(a, b, d)
		w.ok(b.QP.DetachMcast(groupGID, groupLID))
		b.receive(b.MR.SGE(0, 48))
		a.multicast(a, d)
		w.is(b.QP.DetachMcast(groupGID, groupLID), syscall.EINVAL, "not attached")
	}},
	{"a member without a receive costs the others nothing", ud, func(w *world, a, b *end) {
		_, d := w.another()
		b.join()
		d.join()
		a.aimAtGroup()
		a.multicast(d)
		w.says(b.lastDrop(), "no receive posted")
	}},
	{"a group needs its own kind of address", ud, func(w *world, a, b *end) {
		w.is(b.QP.AttachMcast(a.QP.Endpoint().GID, groupLID), syscall.EINVAL, "no group")
		w.is(b.QP.AttachMcast(groupGID, 1), syscall.EINVAL, "no group")
		w.is(b.newQP(verbs.QPInitAttr{Type: verbs.RC}).AttachMcast(groupGID, groupLID), syscall.EINVAL, "only a UD")
		b.join()
		b.receive(b.MR.SGE(0, 48))
		a.aimAtGroup()
		a.path.QPN = b.QP.Num()
		a.postDropped(a.small(send), "MulticastQPN")
	}},
}

func TestLogSaysThatTheHeadersRoomIsMissing(t *testing.T) {
	name := filepath.Join(t.TempDir(), "log")
	log, err := os.Create(name)
	(&world{T: t}).keep(log, err)
	w, a, b := anyWorld(t, setup{kind: verbs.UD, host: &hca.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}})
	b.receive(b.MR.SGE(0, 100))
	a.postDropped(a.request(send, 0, 100, 0))
	text, err := os.ReadFile(name)
	w.ok(err)
	w.says(string(text), "packet dropped", "100 B needs a receive of 140 B", "first 40 B are kept for the GRH")
}
