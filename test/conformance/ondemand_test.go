//go:build linux

package conformance

import (
	"bytes"
	"math"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

const onDemand = allRights | verbs.AccessOnDemand

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(&b[0])) }

func (e *end) implicit() *verbs.MR {
	e.w.Helper()
	mr, err := e.PD.RegImplicitMR(allRights)
	e.w.keep(mr, err)
	return mr
}

// hole returns a page that is never mapped, below the program's text. Another test's mapping could fill one that munmap had made.
func hole() []byte { return unsafe.Slice((*byte)(unsafe.Add(nil, 1<<15)), page) }

var onDemandCases = []testCase{
	{"every operation", setup{}, func(w *world, a, b *end) {
		b.use(b.register(b.PD, w.mmap(2*page), onDemand), true)
		for _, op := range allOps {
			a.transfer(a.small(op))
			b.backlog = true // the daemon copies for it
			b.transfer(b.request(op, 256, 8, 512))
		}
	}},
	{"an implicit region reaches memory that is mapped after it", setup{}, func(w *world, a, b *end) {
		mr := b.implicit()
		w.equal("the remote form", mr.Remote(), verbs.RemoteRegion{Length: math.MaxUint64, RKey: mr.RKey()})
		later := w.mmap(page)
		wr := a.request(write, 0, 100, 0)
		wr.Remote = mr.Remote().At(uint64(addressOf(later)))
		w.complete(a, wr)
		w.equal("what was written", later[:100], a.image[:100])

		wr = b.request(write, 0, 100, 200)
		wr.SGList[0] = mr.SGE(int(addressOf(later)), 100)
		w.complete(b, wr)
		copy(a.image[200:], later[:100])
	}},
	{"a hole in the source fails the request", setup{}, func(w *world, a, b *end) {
		wr := a.small(write)
		wr.SGList[0] = a.register(a.PD, hole(), onDemand).SGE(0, 8)
		a.postFailing(verbs.StatusLocProtErr, wr)
		w.settle()
		w.is(a.QP.Explain(), verbs.StatusLocProtErr, "not mapped")
	}},
	{"a hole in the target fails the request", setup{}, func(w *world, a, b *end) {
		wr := a.small(write)
		wr.Remote = b.implicit().Remote().At(math.MaxUint64 - 15)
		a.postFailing(verbs.StatusRemAccessErr, wr)
		w.settle()
		a.explains(verbs.StatusRemAccessErr, "not mapped")
	}},
	{"an implicit region has only its rights", setup{}, func(w *world, a, b *end) {
		mr, wr := b.implicit(), a.small(write)
		w.is(mr.Rereg(nil, nil, verbs.MRAttr{}), syscall.EINVAL, "needs AccessOnDemand")
		w.ok(mr.Rereg(nil, nil, verbs.MRAttr{Access: verbs.AccessOnDemand | verbs.AccessRemoteRead}))
		w.equal("the length", mr.Remote().Length, uint64(math.MaxUint64))
		wr.Remote.RKey = mr.RKey()
		a.postFailing(verbs.StatusRemAccessErr, wr)
		w.settle()
		a.explains(verbs.StatusRemAccessErr, "without AccessRemoteWrite")
	}},
}

// complete runs a request that the model cannot follow.
func (w *world) complete(e *end, wr verbs.SendWR) {
	w.Helper()
	w.ledger[byEither]++
	e.submit(wr)
	wc := e.Wait()
	w.ok(wc.Err())
}

func TestOnDemandTakesNoPages(t *testing.T) {
	w, a, _ := anyWorld(t, setup{host: &hca.Config{Memlock: uint64(2 * page)}, size: page, unconnected: true})
	const pages = 64
	mapped, err := syscall.Mmap(-1, 0, pages*page, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	w.ok(err)
	w.Cleanup(func() { _ = syscall.Munmap(mapped) })
	allocated, err := a.PD.AllocMR(pages*page, onDemand)
	w.keep(allocated, err)
	a.implicit()
	for _, mr := range []*verbs.MR{allocated, a.register(a.PD, mapped, onDemand)} {
		var resident [pages]byte
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, addressOf(mr.Bytes()), uintptr(pages*page), uintptr(unsafe.Pointer(&resident))); errno != 0 {
			w.Fatal(errno)
		}
		w.equal("the number of pages that are not resident", bytes.Count(resident[:], []byte{0}), pages)
		w.is(mr.Rereg(nil, nil, verbs.MRAttr{}), syscall.ENOMEM, "memlock")
	}
}
