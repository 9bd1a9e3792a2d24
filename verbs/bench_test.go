//go:build linux

package verbs_test

import (
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// These run both ends on one goroutine, so they show the instructions of the direct
// lane without the cache misses. Package bench/compare measures between processes.

func BenchmarkWrite(b *testing.B) {
	from, to := verbstest.New(b, nil).Pair(nil)
	wr := []verbs.SendWR{{Opcode: verbs.OpRDMAWrite, Inline: make([]byte, 8), Remote: to.MR.Remote().At(0)}}
	var wc [1]verbs.WC
	for i := 1; b.Loop(); i++ {
		if wr[0].Flags = 0; i%64 == 0 {
			wr[0].Flags = verbs.SendSignaled
		}
		if _, err := from.QP.PostSend(wr...); err != nil {
			b.Fatal(err)
		}
		if i%64 == 0 {
			mustPoll(b, from.CQ, wc[:])
		}
	}
}

func BenchmarkSendAndReceive(b *testing.B) {
	from, to := verbstest.New(b, nil).Pair(nil)
	send := []verbs.SendWR{{Opcode: verbs.OpSend, Inline: make([]byte, 8)}}
	recv := []verbs.RecvWR{{SGList: []verbs.SGE{to.MR.SGE(0, 8)}}}
	var wc [1]verbs.WC
	for i := 1; b.Loop(); i++ {
		if send[0].Flags = 0; i%64 == 0 {
			send[0].Flags = verbs.SendSignaled
		}
		if _, err := to.QP.PostRecv(recv...); err != nil {
			b.Fatal(err)
		}
		if _, err := from.QP.PostSend(send...); err != nil {
			b.Fatal(err)
		}
		if mustPoll(b, to.CQ, wc[:]); i%64 == 0 {
			mustPoll(b, from.CQ, wc[:])
		}
	}
}

func BenchmarkEmptyPoll(b *testing.B) {
	end, _ := verbstest.New(b, nil).Pair(nil)
	var wc [1]verbs.WC
	for b.Loop() {
		if n, err := end.CQ.Poll(wc[:]); n != 0 || err != nil {
			b.Fatal(n, err)
		}
	}
}

func mustPoll(b *testing.B, cq *verbs.CQ, wc []verbs.WC) {
	if n, err := cq.Poll(wc); n != 1 || wc[0].Status != verbs.StatusSuccess {
		b.Fatal(n, err, wc[0].Status)
	}
}
