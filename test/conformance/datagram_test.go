//go:build linux

package conformance

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

func newGroup(l lane) verbs.Endpoint {
	if l.roce { // all hosts on loopback share the groups
		return verbs.Endpoint{GID: verbs.GID{10: 0xff, 0xff, 239, byte(rand.N(256)), byte(rand.N(256)), byte(rand.N(256))}}
	}
	return verbs.Endpoint{GID: verbs.GID{0xff, 0x12, 15: 1}, LID: 0xc001}
}

func (e *end) join() {
	qp, group := e.QP, e.w.group
	e.w.ok(qp.AttachMcast(group.GID, group.LID))
	e.w.Cleanup(func() { _ = qp.DetachMcast(group.GID, group.LID) }) // the case may have done so
}

func (e *end) aimAtGroup() {
	e.aim(e.w.group.AHAttr(1), verbs.MulticastQPN)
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
	e.postUnheard(wr)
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
		av := verbs.AHAttr{Port: 1, DLID: a.path.av.DLID}
		if w.lane.roce { // which always has one
			w.is(errOf(a.PD.CreateAH(av)), syscall.EINVAL, "no LIDs", "IsGlobal")
			return
		}
		a.aim(av, b.QP.Num())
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
		av := a.QP.Endpoint().AHAttr(1)
		av.SL, av.GRH.TrafficClass = 5, 0x9c
		a.aim(av, a.QP.Num())
		a.transfer(a.small(send))
	}},
	{"a receive without room for the header is kept for a shorter datagram", ud, func(w *world, a, b *end) {
		b.receive(b.MR.SGE(0, 100))
		a.postDropped(a.request(send, 0, 61, 0), "needs a receive of 101 B", "first 40 B")
		a.post(a.request(send, 0, 60, 0))
	}},
	{"a reply made from the completion arrives", ud, replyArrives},
	{"the Q_Key must be the receiver's", ud, func(w *world, a, b *end) {
		before := w.firstPort(b.Device).QKeyViolations
		own := a.small(send)
		own.UD.QKey = verbs.QKeyOwn | 5
		a.transfer(own)
		w.ok(b.QP.Modify(verbs.QPAttr{QKey: 5}, verbs.AttrQKey))
		b.receive(b.MR.SGE(0, 48))
		for _, wr := range []verbs.SendWR{own, a.small(send)} {
			a.postDropped(wr, "Q_Key 0x1234", either(w, "has 0x5", "has another"))
			w.says(b.lastDrop(), "Q_Key 0x1234", "has 0x5")
		}
		w.equal("the port's count", w.firstPort(b.Device).QKeyViolations, before+2)
		a.path.QKey = 5
		a.post(a.small(send))
	}},
	{"only root may have a privileged Q_Key", ud, func(w *world, a, b *end) {
		attr := verbs.QPAttr{State: verbs.StateRTS, QKey: 0x80010000}
		if os.Geteuid() != 0 {
			b.refuses(attr, verbs.AttrQKey, syscall.EPERM, "top bit")
			return
		}
		w.ok(errors.Join(a.QP.Modify(attr, verbs.AttrQKey), b.QP.Modify(attr, verbs.AttrQKey)))
		a.path.QKey = attr.QKey
		a.transfer(a.small(send))
	}},
	{"a request needs an address handle of its own device", ud, func(w *world, a, b *end) {
		wr := a.small(send)
		wr.UD.AH = nil
		w.is(errOf(a.QP.PostSend(wr)), syscall.EINVAL, "needs UD.AH")
		wr.UD.AH = b.path.AH
		w.is(errOf(a.QP.PostSend(wr)), syscall.EINVAL, "another Device")
		w.is(errOf(a.PD.CreateAH(verbs.AHAttr{Port: 2})), syscall.EINVAL, "port is 2")
	}},
	{"each member of a group gets one copy, the sender too", ud, eachMemberGetsOneCopy},
	{"a member without a receive costs the others nothing", ud, func(w *world, a, b *end) {
		_, d := w.another()
		b.join()
		d.join()
		a.aimAtGroup()
		a.multicast(d)
		w.says(b.lastDrop(), "no receive posted")
	}},
	{"a group needs its own kind of address", ud, func(w *world, a, b *end) {
		w.is(b.QP.AttachMcast(a.QP.Endpoint().GID, w.group.LID), syscall.EINVAL, "no group")
		if err := b.QP.AttachMcast(w.group.GID, 1); w.lane.roce { // which ignores the LID
			w.ok(errors.Join(err, b.QP.DetachMcast(w.group.GID, 2)))
		} else {
			w.is(err, syscall.EINVAL, "no group")
		}
		w.is(b.newQP(verbs.QPInitAttr{Type: verbs.RC}).AttachMcast(w.group.GID, w.group.LID), syscall.EINVAL, "only a UD")
		b.join()
		b.receive(b.MR.SGE(0, 48))
		a.aimAtGroup()
		a.path.QPN = b.QP.Num()
		a.postDropped(a.small(send), "MulticastQPN")
	}},
}

func replyArrives(w *world, a, b *end) {
	global := a.path.av
	global.SL, global.GRH.SGIDIndex, global.GRH.FlowLabel = 2, 1, 7
	for _, av := range []verbs.AHAttr{global, either(w, verbs.AHAttr{Port: 1, DLID: global.DLID}, a.path.av)} {
		a.aim(av, b.QP.Num())
		b.receive(b.MR.SGE(0, 140))
		a.post(a.request(send, 0, 100, 0))
		wc := b.recvsDue[0] // settle proves that it is the real one
		w.settle()
		w.equal("the length", wc.ByteLen, 140)

		ah, err := b.PD.CreateAHFromWC(&wc, b.MR.Bytes(), 1)
		w.keep(ah, err)
		av.GRH.DGID, av.GRH.SGIDIndex, av.GRH.HopLimit = either(w, verbs.GID(b.image[8:]), a.QP.Endpoint().GID), 0, 0xff
		b.path = path{verbs.UDDest{AH: ah, QPN: wc.SrcQPN, QKey: qkey}, av}
		b.transfer(b.small(send))
		if av.IsGlobal {
			w.is(errOf(b.PD.CreateAHFromWC(&wc, b.MR.Bytes()[:39], 1)), syscall.EINVAL, "GRH")
		}
	}
	for _, wc := range []*verbs.WC{{}, nil} {
		w.is(errOf(b.PD.CreateAHFromWC(wc, b.MR.Bytes(), 1)), syscall.EINVAL, "not that of a datagram")
	}
}

func eachMemberGetsOneCopy(w *world, a, b *end) {
	_, d := w.another()
	a.aimAtGroup()
	if w.lane.roce { // no host knows all of the members
		a.multicast()
	} else {
		a.postDropped(a.small(send), "no queue pair is attached")
	}
	b.join()
	b.join()
	d.join()
	a.multicast(b, d)
	a.join()
	a.multicast(a, b, d)
	w.is(b.QP.Close(), syscall.EBUSY, "1 multicast group;")
	a.multicast(a, b, d)
	w.ok(b.QP.DetachMcast(w.group.GID, w.group.LID))
	b.receive(b.MR.SGE(0, 48))
	a.multicast(a, d)
	w.is(b.QP.DetachMcast(w.group.GID, w.group.LID), syscall.EINVAL, "not attached")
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
