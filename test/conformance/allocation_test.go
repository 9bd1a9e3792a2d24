//go:build linux

package conformance

import (
	"fmt"
	"testing"

	"github.com/softhca/softhca/verbs"
)

var allocationCases = []testCase{
	{"RC", setup{}, allocatesNothing(allOps...)},
	{"UC", uc, allocatesNothing(ucOps...)},
	{"UD", ud, allocatesNothing(udOps...)},
	{"RC with shared receives", setup{srq: depth}, allocatesNothing(send, sendImm, writeImm)},
	{"UD with shared receives", setup{kind: verbs.UD, srq: depth}, allocatesNothing(udOps...)},
}

func allocatesNothing(ops ...verbs.Opcode) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		const runs = 50
		inline := a.small(send)
		inline.SGList, inline.Inline = nil, []byte("inline")
		wrs := []verbs.SendWR{inline}
		for _, op := range ops {
			wrs = append(wrs, a.small(op))
		}
		for _, wr := range wrs {
			a.count(wr, runs+1)
			receives := takesReceive(wr.Opcode)
			// The count is the whole process's, so it covers the daemon too.
			allocations := testing.AllocsPerRun(runs, func() {
				// Lists that are written in the call must stay on the stack.
				again := verbs.SendWR{Opcode: wr.Opcode, Flags: wr.Flags, Remote: wr.Remote, UD: wr.UD, SGList: []verbs.SGE{a.MR.SGE(64, 8)}}
				if wr.Inline != nil {
					again.SGList, again.Inline = nil, []byte{1, 2, 3}
				}
				if receives {
					w.ok(b.postRecv(verbs.RecvWR{SGList: []verbs.SGE{b.MR.SGE(0, 48)}}))
				}
				w.ok(errOf(a.QP.PostSend(again)))
				if w.ok(errOf(a.await())); receives {
					w.ok(errOf(b.await()))
				}
			})
			w.equal(fmt.Sprint("the number of allocations for a ", wr.Opcode), allocations, 0.0)
			a.backlog = false
		}
		w.acceptMemory()
	}
}
