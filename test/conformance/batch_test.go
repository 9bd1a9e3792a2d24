//go:build linux

package conformance

import (
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

var longLists = setup{cap: verbs.QPCap{MaxSendWR: 256, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1}, cqe: 512}

// shortWrites overlap, and now and then cross a page.
func shortWrites(e *end, count int) (wrs []verbs.SendWR) {
	for i := range count {
		wrs = append(wrs, e.request(write, 11*i, 1+i*37%100+i/150*200, 43*i))
	}
	return wrs
}

var batchCases = []testCase{
	{"a long list lands in order", longLists, func(w *world, a, _ *end) {
		a.post(shortWrites(a, 200)...)
		w.settle()
	}},
	{"those before a bad l_key land, and no others", longLists, func(_ *world, a, _ *end) {
		wrs := shortWrites(a, 40)
		wrs[20].SGList[0].LKey++
		a.expect(wrs[:20]...)
		a.expectFailure(verbs.StatusLocProtErr, wrs[20:]...)
		a.submit(wrs...)
	}},
	{"those before a bad r_key land, and no others", longLists, func(_ *world, a, _ *end) {
		wrs := shortWrites(a, 40)
		wrs[20].Remote.RKey++
		a.expect(wrs[:20]...)
		a.expectFailure(verbs.StatusRemAccessErr, wrs[20:]...)
		a.submit(wrs...)
	}},
}

// A flag in shared memory must not land before data in private memory. One page that is both shows which came last.
func TestAWriteToSharedMemoryOvertakesNoOther(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs include those under qemu-user, whose mremap may not copy a mapping")
	}
	a, b := verbstest.New(t, &hca.Config{NoDirect: true}).Pair(nil)
	shared := must(b.PD.AllocMR(page, allRights))
	defer shared.Close()
	alias := must(unix.MremapPtr(unsafe.Pointer(&shared.Bytes()[0]), 0, nil, uintptr(page), unix.MREMAP_MAYMOVE))
	defer func() { _ = unix.MunmapPtr(alias, uintptr(page)) }()
	private := must(b.PD.RegMR(unsafe.Slice((*byte)(alias), page), verbs.MRAttr{Access: allRights}))
	defer private.Close()
	source := must(a.PD.RegMR([]byte{1, 2, 3}, verbs.MRAttr{}))
	defer source.Close()

	var wrs []verbs.SendWR
	for i, target := range []*verbs.MR{private, private, shared} {
		wrs = append(wrs, verbs.SendWR{Opcode: write, SGList: []verbs.SGE{source.SGE(i, 1)}, Remote: target.Remote().At(0)})
	}
	wrs[2].Flags = verbs.SendSignaled
	must(a.QP.PostSend(wrs...))
	if wc := a.Wait(); wc.Err() != nil {
		t.Fatal(a.QP.Explain())
	}
	if last := shared.Bytes()[0]; last != 3 {
		t.Errorf("write %d of 3 landed last", last)
	}
}
