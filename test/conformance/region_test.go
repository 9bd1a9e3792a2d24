//go:build linux

package conformance

import (
	"bytes"
	"os"
	"runtime"
	"syscall"
	"testing"
	"weak"

	"github.com/softhca/softhca/verbs"
)

var page = os.Getpagesize()

func (w *world) mmap(size int) []byte {
	w.Helper()
	b, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	w.ok(err)
	w.Cleanup(func() { _ = syscall.Munmap(b) })
	copy(b, noise())
	return b
}

func everyOperation(a, b *end) {
	for _, op := range allOps {
		a.transfer(a.small(op))
		b.transfer(b.request(op, 256, 8, 512))
	}
}

//go:noinline
func growStack(depth int) byte {
	var frame [kib]byte
	if depth > 0 {
		frame[depth%kib] = growStack(depth - 1)
	}
	return frame[0]
}

var regionCases = []testCase{
	{"a mapping", setup{}, func(w *world, a, b *end) {
		b.use(b.register(b.PD, w.mmap(2*page), allRights), true)
		everyOperation(a, b)
	}},
	{"read-only memory can be sent and read", setup{}, func(w *world, a, b *end) {
		mapped := w.mmap(page)
		w.ok(syscall.Mprotect(mapped, syscall.PROT_READ))
		b.use(b.register(b.PD, mapped, verbs.AccessRemoteRead), true)
		a.transfer(a.small(read))
		b.transfer(b.request(send, 1, 100, 1))
	}},
	{"part of another region", setup{}, func(w *world, a, b *end) {
		whole, before := b.MR.Bytes(), bytes.Clone(b.image)
		const from, to = 5000, 15001
		b.use(b.register(b.PD, whole[from:to], allRights), b.heap) // part of an AllocMR is as fast as the whole
		everyOperation(a, b)
		a.transfer(a.request(write, 0, to-from, 0))
		a.postFailing(verbs.StatusRemAccessErr, a.request(write, 0, 1, to-from))
		w.settle()
		copy(before[from:], b.image)
		w.equal("whether the rest is untouched", bytes.Equal(whole, before), true)
	}},
	{"part of a region outlives the whole", setup{}, func(w *world, a, b *end) {
		whole := b.MR
		b.use(b.register(b.PD, whole.Bytes()[8*kib:], allRights), b.heap)
		w.ok(whole.Close())
		everyOperation(a, b)
	}},
	{"no bytes", setup{}, func(w *world, a, b *end) {
		allocated, err := b.PD.AllocMR(0, allRights)
		w.keep(allocated, err)
		for _, mr := range []*verbs.MR{allocated, b.register(b.PD, nil, allRights)} {
			wr := a.request(write, 0, 0, 0)
			wr.Remote = mr.Remote().At(0)
			a.transfer(wr)
		}
		wr := a.request(write, 0, 1, 0)
		wr.Remote = allocated.Remote().At(0)
		a.postFailing(verbs.StatusRemAccessErr, wr)
	}},
	{"memory that the program has dropped stays in place", setup{}, func(w *world, a, b *end) {
		const size = 512
		register := func() (verbs.RemoteRegion, weak.Pointer[verbs.MR]) {
			var local [size]byte // on the stack, unless registering it moves it to the heap
			mr, err := b.PD.RegMR(local[:], verbs.MRAttr{Access: allRights})
			w.ok(err)
			return mr.Remote(), weak.Make(mr)
		}
		remote, region := register()
		growStack(256)
		runtime.GC()
		neighbours := make([][]byte, 2000) // these would take its place, had it been freed
		for i := range neighbours {
			neighbours[i] = make([]byte, size)
		}

		mr := region.Value()
		if mr == nil {
			w.Fatal("the region was collected")
		}
		w.keep(mr, nil)
		b.use(mr, true)
		wr := a.request(write, 0, size, 0)
		wr.Remote = remote.At(0)
		a.transfer(wr)
		w.equal("the number of zeros around it", bytes.Count(bytes.Join(neighbours, nil), []byte{0}), len(neighbours)*size)
	}},
	{"a closed region's rkey is dead, even when its place is reused", setup{}, func(w *world, a, b *end) {
		mr, wr := b.alias(allRights), a.small(write)
		wr.Remote.RKey = mr.RKey()
		a.transfer(wr)
		w.ok(mr.Close())
		b.alias(allRights)
		a.scramble(64, 8)
		a.postFailing(verbs.StatusRemAccessErr, wr)
		w.settle()
		a.explains(verbs.StatusRemAccessErr, "deregistered")
	}},
	{"a peer sees each new region, not the one before it", setup{}, func(w *world, a, b *end) {
		for range 3 {
			w.ok(b.MR.Close())
			mr, err := b.PD.AllocMR(page, allRights)
			w.keep(mr, err)
			b.use(mr, false)
			w.equal("the number of zeros in it", bytes.Count(mr.Bytes(), []byte{0}), page)
			a.transfer(a.small(write))
		}
	}},
	{"closing the region of a posted send", setup{finds: "region-in-use"}, func(w *world, a, b *end) {
		mr, wr := a.alias(0), a.small(write)
		wr.SGList[0].LKey = mr.LKey()
		wrs := a.stall(wr)
		w.ok(mr.Close())
		w.awaitStragglers()
		b.receive(b.MR.SGE(0, 8))
		a.expectHeld(wrs[0])
		a.expectFailure(verbs.StatusLocProtErr, wr)
		w.settle()
		w.is(a.QP.Explain(), verbs.StatusLocProtErr, "deregistered")
	}},
	{"closing the region of a posted receive", setup{finds: "region-in-use"}, func(w *world, a, b *end) {
		mr := b.alias(allRights)
		b.receive(mr.SGE(0, 8))
		w.ok(mr.Close())
		a.postFailing(verbs.StatusRemOpErr, a.small(send))
		b.failReceives(verbs.StatusLocProtErr)
		w.settle()
		w.is(b.QP.Explain(), verbs.StatusLocProtErr, "deregistered")
	}},
}

func TestBadRights(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true})
	for _, bad := range []struct {
		access verbs.Access
		errno  syscall.Errno
		says   string
	}{
		{verbs.AccessRemoteWrite, syscall.EINVAL, "AccessRemoteWrite needs AccessLocalWrite"},
		{verbs.AccessRemoteAtomic | verbs.AccessRemoteRead, syscall.EINVAL, "AccessRemoteAtomic needs AccessLocalWrite"},
		{1 << 12, syscall.EINVAL, "0x1000"},
		{verbs.AccessZeroBased, syscall.EOPNOTSUPP, "AccessZeroBased"},
	} {
		w.is(errOf(a.PD.AllocMR(8, bad.access)), bad.errno, bad.says)
		w.is(errOf(a.PD.RegMR(make([]byte, 8), verbs.MRAttr{Access: bad.access})), bad.errno, bad.says)
	}
	w.is(errOf(a.PD.AllocMR(-1, 0)), syscall.EINVAL, "negative")
	w.is(errOf(a.PD.AllocMR(1<<60, 0)), syscall.ENOMEM)
	const hugePages = 1 << 7
	a.alias(allRights | verbs.AccessRelaxedOrdering | verbs.AccessOnDemand | hugePages)
}

func TestBadMemory(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true})
	mapped := w.mmap(3 * page)
	w.ok(syscall.Mprotect(mapped[page:], syscall.PROT_READ))
	w.is(errOf(a.PD.RegMR(mapped, verbs.MRAttr{Access: allRights})), syscall.EFAULT, "read-only")
	w.ok(syscall.Mprotect(mapped[2*page:], syscall.PROT_NONE))
	w.is(errOf(a.PD.RegMR(mapped[:2*page+1], verbs.MRAttr{})), syscall.EFAULT, "not all mapped")
	w.is(errOf(a.PD.RegMR(hole(), verbs.MRAttr{})), syscall.EFAULT, "not all mapped")
}

func TestRegionAccessors(t *testing.T) {
	w, a, _ := anyWorld(t, setup{size: 100, unconnected: true})
	w.equal("the offset in a page", a.MR.Addr()%uint64(page), uint64(0))
	w.equal("the capacity", cap(a.MR.Bytes()), 100)
	w.equal("the remote form", a.MR.Remote(), verbs.RemoteRegion{Addr: a.MR.Addr(), Length: 100, RKey: a.MR.RKey()})
	for name, misuse := range map[string]func(){
		"an unaligned word":     func() { a.MR.Load64(4) },
		"a word past the end":   func() { a.MR.Store64(96, 0) },
		"a word before it":      func() { a.MR.Load64(-8) },
		"a negative length":     func() { a.MR.SGE(0, -1) },
		"a length over 32 bits": func() { a.MR.SGE(0, 1<<32) },
	} {
		func() {
			defer func() { w.equal("whether "+name+" panics", recover() != nil, true) }()
			misuse()
		}()
	}
}
