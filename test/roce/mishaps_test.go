//go:build linux

package roce

import (
	"slices"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

// arrivals sends numbered datagrams through mishaps, some at a time, and returns the numbers that are received.
func arrivals(t *testing.T, m ctl.Mishaps, count, atATime int) (numbers []uint32, lost uint64) {
	h := startHost(t)
	p, mr := newPeer(t, h.address, asAdapter), h.alloc(64)
	q := must(h.pd.CreateQP(verbs.QPInitAttr{Type: verbs.UD, SendCQ: h.cq, RecvCQ: h.cq, Cap: verbs.QPCap{MaxRecvWR: 2 * count, MaxRecvSGE: 1}}))(t)
	rig.Check(t, q.Activate(qkey))
	must(q.PostRecv(slices.Repeat([]verbs.RecvWR{{SGList: []verbs.SGE{mr.SGE(0, 64)}}}, 2*count)...))(t)
	rig.Check(t, ctl.SetLinkMishaps(t.Context(), h.Socket, "", 1, m))
	// A bad ICRC is counted before any mishap, so it shows how far it has read.
	for sent := 0; sent < count; {
		for end := sent + atATime; sent < end; sent++ {
			p.send(wire.Header{Opcode: udSend + 1, DestQPN: q.Num(), QKey: qkey, Imm: uint32(sent)}, nil)
		}
		before := h.Counts().Drops["bad_icrc"]
		p.sendBytes((&wire.Header{DestQPN: q.Num()}).Append(nil, make([]byte, wire.ICRCSize)))
		rig.Eventually(t, "the daemon to catch up", func() bool { return h.Counts().Drops["bad_icrc"] > before })
	}
	counts := h.Counts()
	for range counts.PacketsReceived {
		numbers = append(numbers, h.wait().Imm)
	}
	return numbers, counts.Drops["injected"]
}

func TestSameSeedMakesTheSameMishaps(t *testing.T) {
	const count = 200
	m := ctl.Mishaps{Seed: 1, Loss: 0.1, Duplicate: 0.1, Reorder: 0.1}
	first, lost := arrivals(t, m, count, 1)
	distinct := slices.Compact(slices.Sorted(slices.Values(first)))
	const mostHeldBack = 4
	if held := count - int(lost) - len(distinct); lost == 0 || held < 0 || held > mostHeldBack || len(distinct) == len(first) || slices.IsSorted(first) {
		t.Errorf("%d were lost, and these arrived: %v", lost, first)
	}
	if again, _ := arrivals(t, m, count, 50); !slices.Equal(first, again) {
		t.Errorf("one at a time, these arrived:\n%v\nand in batches:\n%v", first, again)
	}
	m.Seed++
	if other, _ := arrivals(t, m, count, 50); slices.Equal(first, other) {
		t.Error("another seed made the same mishaps")
	}
}
