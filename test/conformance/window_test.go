//go:build linux

package conformance

import (
	"fmt"
	"syscall"

	"github.com/softhca/softhca/verbs"
)

// Windows cover the target of a small request, unless a case says otherwise.
const windowAt, windowSize = 128, 64

func (e *end) newMW(pd *verbs.PD, kind verbs.MWType) *verbs.MW {
	mw, err := pd.AllocMW(kind)
	e.w.keep(mw, err)
	return mw
}

func (e *end) binding(mw *verbs.MW) verbs.SendWR {
	return verbs.SendWR{WRID: e.w.newID(), Opcode: bind, Flags: verbs.SendSignaled,
		Bind: &verbs.MWBind{MW: mw, MR: e.MR, Addr: e.MR.Addr() + windowAt, Length: windowSize, Access: remoteRights}}
}

// bound returns a new window that is bound.
func (e *end) bound(kind verbs.MWType) *verbs.MW {
	e.w.Helper()
	mw := e.newMW(e.PD, kind)
	e.transfer(e.binding(mw))
	return mw
}

func (e *end) through(key verbs.RKey, op verbs.Opcode) verbs.SendWR {
	wr := e.small(op)
	wr.Remote.RKey, wr.InvalidateRKey = key, key
	return wr
}

// shutOut checks that the peer refuses an access.
func (e *end) shutOut(wr verbs.SendWR, says ...string) {
	e.w.Helper()
	e.postFailing(verbs.StatusRemAccessErr, wr)
	e.failed(verbs.StateErr, verbs.StatusRemAccessErr, says...)
}

type windowCase struct {
	name string
	run  func(w *world, a, b *end, mw *verbs.MW)
}

// These begin with a window of b's, bound.
var (
	anyWindowCases = []windowCase{
		{"every operation goes through it", func(w *world, a, b *end, mw *verbs.MW) {
			b.receive()
			for _, op := range []verbs.Opcode{write, writeImm, read, compareSwap, fetchAdd} {
				a.scramble(64, 8)
				a.postHeld(a.through(mw.RKey(), op))
				a.transfer(a.request(write, 0, 8, 0))
			}
		}},
		{"it ends before its region does", func(w *world, a, b *end, mw *verbs.MW) {
			wr := a.through(mw.RKey(), write)
			wr.SGList[0].Length = windowSize
			a.postHeld(wr)
			wr.Remote.Addr++
			a.shutOut(wr, "ends 1 B past its window (64 B")
		}},
		{"it has no lkey", func(w *world, a, b *end, mw *verbs.MW) {
			wr := b.request(write, windowAt, 8, 0)
			wr.SGList[0].LKey = verbs.LKey(mw.RKey())
			b.postFailing(verbs.StatusLocProtErr, wr)
		}},
		{"it keeps its region in place until it is closed", func(w *world, a, b *end, mw *verbs.MW) {
			w.is(b.MR.Close(), syscall.EBUSY, "1 window,")
			w.is(b.MR.Rereg(nil, nil, verbs.MRAttr{}), syscall.EBUSY, "1 window,")
			a.postHeld(a.through(mw.RKey(), write))
			everyOperation(a, b)
			w.ok(mw.Close())
			a.shutOut(a.through(mw.RKey(), read), "no region with that key")
		}},
		{"it does not keep its queue pair from closing", func(w *world, a, b *end, mw *verbs.MW) { w.ok(b.QP.Close()) }},
	}
	windowCasesOf = map[verbs.MWType][]windowCase{verbs.MWType1: {
		{"any queue pair of the domain can use it", func(w *world, a, b *end, mw *verbs.MW) {
			c, _ := w.another()
			c.postHeld(c.through(mw.RKey(), write))
		}},
		{"binding it again ends the old key", func(w *world, a, b *end, mw *verbs.MW) {
			old := mw.RKey()
			b.transfer(b.binding(mw))
			w.equal("the new key", mw.RKey(), old&^0xff|(old+1)&0xff)
			a.postHeld(a.through(mw.RKey(), write))
			a.shutOut(a.through(old, write))
		}},
		{"a bind of no bytes unbinds it", func(w *world, a, b *end, mw *verbs.MW) {
			wr := b.binding(mw)
			wr.Bind = &verbs.MWBind{MW: mw}
			b.transfer(wr)
			a.shutOut(a.through(mw.RKey(), write))
			w.ok(b.MR.Rereg(nil, nil, verbs.MRAttr{}))
		}},
		{"a bind that fails leaves it as it was", func(w *world, a, b *end, mw *verbs.MW) {
			old, wr := mw.RKey(), b.binding(mw)
			wr.Bind.Length = 1 << 40
			_, d := w.another()
			d.postFailing(verbs.StatusMWBindErr, wr)
			d.drain()
			a.postHeld(a.through(old, write))
		}},
	}, verbs.MWType2: {
		{"only its own queue pair can use it", func(w *world, a, b *end, mw *verbs.MW) {
			c, _ := w.another()
			c.shutOut(c.through(mw.RKey(), write), "only through qp "+b.QP.Num().String())
		}},
		{"it cannot be bound twice", func(w *world, a, b *end, mw *verbs.MW) {
			b.postFailing(verbs.StatusMWBindErr, b.binding(mw))
			b.failed(verbs.StateErr, verbs.StatusMWBindErr, "still bound")
		}},
		{"a local invalidate frees it for a key of the caller's choice", func(w *world, a, b *end, mw *verbs.MW) {
			old, again := mw.RKey(), b.binding(mw)
			again.Bind.RKey = old ^ 0x55
			b.postHeld(b.through(old, localInv), again)
			a.postHeld(a.through(old^0x55, write))
			a.shutOut(a.through(old, write), "invalidated")
		}},
		{"only the low 8 bits of its new key count", func(w *world, a, b *end, mw *verbs.MW) {
			old, again := mw.RKey(), b.binding(mw)
			again.Bind.RKey = ^old
			b.postHeld(b.through(old, localInv), again)
			w.equal("the new key", mw.RKey(), old^0xff)
			a.postHeld(a.through(old^0xff, write))
			a.shutOut(a.through(^old, write))
		}},
		{"a send with invalidate ends it", func(w *world, a, b *end, mw *verbs.MW) {
			wr := a.through(mw.RKey(), sendInv)
			wr.SGList[0].Length = 9000
			a.transfer(wr)
			a.shutOut(a.through(mw.RKey(), write), "invalidated")
		}},
		{"zero-based addresses count from its start", func(w *world, a, b *end, mw *verbs.MW) {
			again := b.binding(mw)
			again.Bind.Access |= verbs.AccessZeroBased
			b.postHeld(b.through(mw.RKey(), localInv), again)
			wr := a.request(write, 0, 8, windowAt+16)
			a.expectHeld(wr)
			wr.Remote = verbs.RemoteAddr{Addr: 16, RKey: mw.RKey()}
			a.submit(wr)
		}},
	}}
)

var badBinds = []struct {
	kind  verbs.MWType
	says  string
	spoil func(b *end, bind *verbs.MWBind)
}{
	{verbs.MWType1, "without AccessMWBind", func(b *end, bind *verbs.MWBind) { bind.MR = b.alias(allRights) }},
	{verbs.MWType2, "without AccessLocalWrite", func(b *end, bind *verbs.MWBind) { bind.MR = b.alias(verbs.AccessMWBind) }},
	{verbs.MWType1, "ends 1 B past its region", func(b *end, bind *verbs.MWBind) { bind.Length = uint64(len(b.image)) - windowAt + 1 }},
	{verbs.MWType2, "starts 1 B before", func(b *end, bind *verbs.MWBind) { bind.Addr = b.MR.Addr() - 1 }},
	{verbs.MWType1, "is in another protection domain", func(b *end, bind *verbs.MWBind) { bind.MR = b.foreign() }},
	{verbs.MWType2, "window is in another", func(b *end, bind *verbs.MWBind) { bind.MW = b.newMW(b.newPD(), verbs.MWType2) }},
	{verbs.MWType1, "has been closed", func(b *end, bind *verbs.MWBind) { b.w.ok(bind.MW.Close()) }},
	{verbs.MWType1, "can have AccessZeroBased", func(_ *end, bind *verbs.MWBind) { bind.Access |= verbs.AccessZeroBased }},
	{verbs.MWType1, "cannot grant AccessMWBind", func(_ *end, bind *verbs.MWBind) { bind.Access |= verbs.AccessMWBind }},
	{verbs.MWType2, "bound to 0 B", func(_ *end, bind *verbs.MWBind) { bind.Length = 0 }},
}

// badInvalidations return a key that b cannot invalidate, by what the explanation says.
var badInvalidations = map[string]func(b *end) verbs.RKey{
	"is a region's":  func(b *end) verbs.RKey { return b.MR.RKey() },
	"no window has":  func(*end) verbs.RKey { return 0 },
	"of type 1":      func(b *end) verbs.RKey { return b.bound(verbs.MWType1).RKey() },
	"not bound with": func(b *end) verbs.RKey { return b.bound(verbs.MWType2).RKey().Next() },
	"only that can": func(b *end) verbs.RKey {
		_, d := b.w.another()
		return d.bound(verbs.MWType2).RKey()
	},
}

func windowCases() []testCase {
	cases := []testCase{
		{"a window's rights replace its region's", setup{}, func(w *world, a, b *end) {
			mr := b.alias(verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessMWBind)
			wr := b.binding(b.newMW(b.PD, verbs.MWType1))
			wr.Bind.MR, wr.Bind.Access = mr, verbs.AccessRemoteWrite
			b.transfer(wr)
			a.postHeld(a.through(wr.Bind.MW.RKey(), write))
			a.shutOut(a.through(wr.Bind.MW.RKey(), read), "bound without AccessRemoteRead")
		}},
		{"a window that was never bound grants nothing", setup{}, func(w *world, a, b *end) {
			a.shutOut(a.through(b.newMW(b.PD, verbs.MWType1).RKey(), write))
		}},
		{"a bind waits its turn, and comes before the send that carries its key", setup{}, func(w *world, a, b *end) {
			mw := b.newMW(b.PD, verbs.MWType2)
			wrs := b.stall(unsignaled(b.binding(mw)), b.small(send))
			a.stock(2)
			b.expectHeld(wrs...)
			a.drain()
			a.postHeld(a.through(mw.RKey(), write))
		}},
		{"windows on UC", uc, func(w *world, a, b *end) {
			mw := b.bound(verbs.MWType2)
			a.postHeld(a.through(mw.RKey(), write))
			b.transfer(b.through(mw.RKey(), localInv))
			a.postRefused(a.through(mw.RKey(), write), "invalidated")
			a.postHeld(a.small(write)) // the drop has left a gap in the PSNs
			failAndRecover(b, a, b.through(mw.RKey(), localInv), verbs.StatusMWBindErr, "not bound")
		}},
		{"binds that the poster refuses", setup{}, func(w *world, a, b *end) {
			mw := b.newMW(b.PD, verbs.MWType1)
			key := mw.RKey()
			for says, bad := range map[string]*verbs.MWBind{
				"needs Bind": nil, "its MW and MR": {MW: mw, Length: 1}, "another Device": {MW: mw, MR: a.MR}, "cannot be chosen": {MW: mw, RKey: 1},
			} {
				w.is(errOf(b.QP.PostSend(verbs.SendWR{Opcode: bind, Bind: bad})), syscall.EINVAL, says)
			}
			w.equal("the key", mw.RKey(), key)
			w.is(errOf(b.PD.AllocMW(3)), syscall.EINVAL, "type is 3")
		}},
	}
	add := func(name string, run func(w *world, a, b *end)) { cases = append(cases, testCase{name, setup{}, run}) }
	for kind, own := range windowCasesOf {
		for _, c := range append(own, anyWindowCases...) {
			add(fmt.Sprint("type ", kind, ": ", c.name), func(w *world, a, b *end) { c.run(w, a, b, b.bound(kind)) })
		}
	}
	for _, bad := range badBinds {
		add("a bind fails: "+bad.says, func(w *world, a, b *end) {
			wr := unsignaled(b.binding(b.newMW(b.PD, bad.kind)))
			bad.spoil(b, wr.Bind)
			b.postFailing(verbs.StatusMWBindErr, wr, b.small(write))
			b.failed(verbs.StateErr, verbs.StatusMWBindErr, bad.says)
			w.equal("the peer's state", a.query().State, verbs.StateRTS)
		})
	}
	for says, key := range badInvalidations {
		add("a local invalidate fails: "+says, func(w *world, a, b *end) {
			b.postFailing(verbs.StatusMWBindErr, b.through(key(b), localInv), b.small(write))
			b.failed(verbs.StateErr, verbs.StatusMWBindErr, says)
		})
		add("a send with invalidate fails at its receiver alone: "+says, func(w *world, a, b *end) {
			wr := a.through(key(b), sendInv)
			b.stock(2)
			b.scatter(b.receives[0].SGList, a.gather(wr.SGList))
			b.failReceives(verbs.StatusRemInvReqErr)
			a.postUnheard(wr)
			b.failed(verbs.StateErr, verbs.StatusRemInvReqErr, says)
			w.equal("whether the sender is still in RTS", a.query().State == verbs.StateRTS, !a.unanswered)
			b.wantEvents()
		})
	}
	return cases
}
