//go:build linux

package conformance

import "github.com/softhca/softhca/verbs"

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
