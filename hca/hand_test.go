//go:build linux

package hca_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// patience only tells a hang from slowness.
	patience   = 30 * time.Second
	allAccess  = ib.AccessLocalWrite | ib.AccessRemoteWrite | ib.AccessRemoteRead | ib.AccessRemoteAtomic
	regionSize = 64 << 10
	depth      = 8
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually polls a condition that nothing announces.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func startHost(t testing.TB, cfg *hca.Config) (socket string) {
	t.Helper()
	t.Setenv(ctl.DirectVariable, "")
	host, err := hca.Start(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, host.Close()) })
	return host.Socket()
}

func onBothLanes(t *testing.T, test func(t *testing.T, socket string)) {
	for _, lane := range []string{"direct", "daemon"} {
		t.Run(lane, func(t *testing.T) { test(t, startHost(t, &hca.Config{NoDirect: lane == "daemon"})) })
	}
}

func inspect(t testing.TB, socket string) *ctl.Report {
	t.Helper()
	report, err := ctl.Inspect(patiently(t), socket)
	check(t, err)
	return report
}

func awaitClients(t testing.TB, socket string, count int) {
	t.Helper()
	eventually(t, "the host to drop a client", func() bool { return len(inspect(t, socket).Clients) == count })
}

// hand is a client that is driven by hand, and so can do what package verbs never would.
// It gives the host no way to this process's private memory, which garbage could then reach.
type hand struct {
	t      testing.TB
	client *ctl.Client
	arena  ring.Arena
	died   atomic.Bool

	file, bell, waiters sys.FD

	pd   ctl.Handle
	cq   ring.CQLayout
	keys ctl.Keys // of regionSize bytes at address 0
}

func openHand(t testing.TB, socket string) *hand {
	t.Helper()
	ctx := patiently(t)
	client, err := ctl.Dial(ctx, socket)
	check(t, err)
	context.AfterFunc(ctx, client.Close) // so that no call hangs
	fds, err := client.Fetch(ctl.OpOpen, ctl.Open{Direct: true, Namespaces: sys.OwnNamespaces()}, 4, new(ctl.Opened))
	check(t, err)
	t.Cleanup(func() { sys.CloseAll(fds...) })
	h := &hand{t: t, client: client, file: fds[0], bell: fds[1], waiters: fds[3]}
	h.arena = mapArena(t, h.file)
	check(t, h.file.Grow(ring.ArenaSize+regionSize))
	h.call(ctl.OpAllocPD, nil, &h.pd)
	h.call(ctl.OpCreateCQ, ctl.CreateCQ{Depth: 8 * depth}, &h.cq)
	h.call(ctl.OpRegMR, h.region(h.pd.Handle), &h.keys)
	return h
}

func mapArena(t testing.TB, file sys.FD) ring.Arena {
	t.Helper()
	mapped, err := file.Map(0, ring.ArenaSize)
	check(t, err)
	t.Cleanup(func() { sys.Unmap(mapped) })
	return mapped
}

func (*hand) region(pd uint32) ctl.RegMR {
	return ctl.RegMR{Region: ctl.Region{Length: regionSize, Backing: ring.ArenaSize, PD: pd, Access: allAccess | ib.AccessMWBind, Shared: true}}
}

func (h *hand) call(op ctl.Op, request any, results ...any) {
	h.t.Helper()
	check(h.t, h.client.Call(op, request, results...))
}

// die is all that the host sees of a SIGKILL.
func (h *hand) die() {
	h.died.Store(true)
	h.client.Close()
}

// handQP is one of a hand's queue pairs.
type handQP struct {
	ctl.QP
	shared             ring.QP
	kind               ib.QPType
	nextSend, nextRecv uint64
}

func (h *hand) qpRequest(kind ib.QPType, srq uint32) ctl.CreateQP {
	return ctl.CreateQP{
		Type: kind, PD: h.pd.Handle, SendCQ: h.cq.Handle, RecvCQ: h.cq.Handle, SRQ: srq,
		SendDepth: depth, RecvDepth: depth, SendSGE: 2, RecvSGE: 2, Inline: 32,
	}
}

func (h *hand) newQP(kind ib.QPType, srq uint32) *handQP {
	h.t.Helper()
	q := &handQP{kind: kind}
	h.call(ctl.OpCreateQP, h.qpRequest(kind, srq), &q.QP)
	q.shared = h.arena.QP(q.Layout)
	return q
}

var readyingMasks = map[ib.QPType][3]ib.AttrMask{
	ib.UD: {ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey, 0, ib.AttrSQPSN},
	ib.UC: {ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccessFlags, ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRQPSN, ib.AttrSQPSN},
	ib.RC: {
		ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccessFlags,
		ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRQPSN | ib.AttrMaxDestRdAtomic | ib.AttrMinRNRTimer,
		ib.AttrSQPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxRdAtomic,
	},
}

var firstPort = ctl.AV{Port: 1, DLID: 1}

// readying returns the three requests that take q to RTS. It sends from PSN 0.
func (q *handQP) readying(peer ib.QPN, peerPSN ib.PSN) (steps [3]ctl.ModifyQP) {
	for i, mask := range readyingMasks[q.kind] {
		steps[i] = ctl.ModifyQP{Num: q.Num, Mask: mask | ib.AttrState, Attr: ctl.QPAttr{
			State: ib.StateInit + ib.QPState(i), Port: 1, AV: firstPort, AccessFlags: allAccess &^ ib.AccessLocalWrite,
			DestQPN: peer, RQPSN: peerPSN, PathMTU: ib.MTU1024, MaxRdAtomic: 4, MaxDestRdAtomic: 4,
			Timeout: 6, RetryCount: 1, RNRRetry: 1, MinRNRTimer: 1,
		}}
	}
	return steps
}

func (h *hand) connect(q *handQP, peer ib.QPN, peerPSN ib.PSN) {
	h.t.Helper()
	for _, step := range q.readying(peer, peerPSN) {
		h.call(ctl.OpModifyQP, step)
	}
}

// post gives r to the host.
func (h *hand) post(q *handQP, r ring.Request) {
	r.Position = q.nextSend
	q.shared.Send.Put(&r)
	q.nextSend++
	h.ring(q)
}

func (h *hand) ring(q *handQP) {
	h.arena.Doorbell().Ring(q.Slot)
	h.bell.Signal(1) // garbage may have hidden that the host sleeps
}
