//go:build linux

package conformance

import (
	"bytes"
	"os"
	"syscall"

	"github.com/softhca/softhca/verbs"
)

var reregistrationCases = []testCase{
	{"an IOVA replaces the address, for both keys", setup{}, func(w *world, a, b *end) {
		memory := b.MR.Bytes()[8:]
		inPage := (b.MR.Addr() + 8) % uint64(page)
		w.is(errOf(b.PD.RegMR(memory, verbs.MRAttr{IOVA: inPage + 1, HasIOVA: true})), syscall.EINVAL, "same offset in its page")
		w.is(errOf(b.PD.RegMR(memory, verbs.MRAttr{IOVA: inPage})), syscall.EINVAL, "HasIOVA")
		w.is(errOf(b.PD.RegMR(memory, verbs.MRAttr{IOVA: inPage - uint64(page), HasIOVA: true})), syscall.EINVAL, "wrap round")
		real := b.MR.Addr() + 8
		for _, iova := range []uint64{inPage, 1<<63 + inPage} {
			mr, err := b.PD.RegMR(memory, verbs.MRAttr{Access: allRights | verbs.AccessMWBind, IOVA: iova, HasIOVA: true})
			w.keep(mr, err)
			w.equal("the address", mr.Addr(), iova)
			b.use(mr, b.heap)
			everyOperation(a, b)
			a.scramble(64, 8)
			a.postHeld(a.through(b.bound(verbs.MWType1).RKey(), write))
		}
		wr := a.small(write)
		wr.Remote.Addr = real
		a.shutOut(wr, "before its region")
	}},
	{"new rights come with new keys", setup{}, func(w *world, a, b *end) {
		c, _ := w.another()
		old := c.small(read)
		c.transfer(old)
		a.transfer(a.small(write))
		w.ok(b.MR.Rereg(nil, nil, verbs.MRAttr{Access: verbs.AccessRemoteRead}))
		a.transfer(a.request(read, 0, 8, 0))
		b.transfer(b.small(write))
		c.shutOut(old, "deregistered")
		a.shutOut(a.small(write), "without AccessRemoteWrite")
	}},
	{"a region moves to another domain", setup{}, func(w *world, a, b *end) {
		pd := b.newPD()
		b.use(b.alias(allRights), b.heap)
		a.transfer(a.small(write))
		w.ok(b.MR.Rereg(pd, nil, verbs.MRAttr{Access: allRights}))
		w.is(pd.Close(), syscall.EBUSY, "1 region,")
		c, _ := w.another()
		c.shutOut(c.small(write), "another protection domain")
		w.ok(b.MR.Rereg(b.PD, nil, verbs.MRAttr{Access: allRights}))
		w.ok(pd.Close())
		everyOperation(a, b)
	}},
	{"a region moves to part of its memory, and then to other memory", setup{}, func(w *world, a, b *end) {
		everyOperation(a, b)
		want := bytes.Clone(b.image[8*kib:][:kib])
		w.ok(b.MR.Rereg(nil, b.MR.Bytes()[8*kib:][:kib], verbs.MRAttr{Access: allRights}))
		w.equal("its bytes", b.MR.Bytes(), want)
		b.use(b.MR, b.heap)
		everyOperation(a, b)
		w.ok(b.MR.Rereg(nil, make([]byte, 2*kib), verbs.MRAttr{Access: allRights}))
		b.use(b.MR, true)
		everyOperation(a, b)
	}},
	{"a call that fails changes nothing", setup{}, func(w *world, a, b *end) {
		before, closed, readOnly := b.MR.Remote(), b.newPD(), w.mmap(page)
		w.ok(closed.Close())
		w.ok(syscall.Mprotect(readOnly, syscall.PROT_READ))
		attr := verbs.MRAttr{Access: allRights}
		w.is(b.MR.Rereg(nil, nil, verbs.MRAttr{Access: verbs.AccessRemoteWrite}), syscall.EINVAL, "needs AccessLocalWrite")
		w.is(b.MR.Rereg(a.PD, nil, attr), syscall.EINVAL, "another Device")
		w.is(b.MR.Rereg(closed, nil, attr), os.ErrClosed)
		w.is(b.MR.Rereg(nil, readOnly, attr), syscall.EFAULT, "read-only")
		w.equal("the region", b.MR.Remote(), before)
		everyOperation(a, b)
	}},
}
