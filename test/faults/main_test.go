//go:build linux

package faults

import (
	"context"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// tree has two leaves of two hosts, and two spines.
const tree = "testdata/tree.toml"

// quick retries after 4 ms, and so gives up after 34.
func quick() *verbstest.PairConfig {
	connect := verbs.DefaultConnectConfig()
	connect.Timeout = 10
	return &verbstest.PairConfig{Connect: connect, Size: 1 << 20, CQE: 4096, Cap: verbs.QPCap{MaxSendWR: 1024, MaxRecvWR: 1024, MaxSendSGE: 1, MaxRecvSGE: 1}}
}

// patient outlasts a loaded machine's pauses.
func patient() *verbstest.PairConfig {
	cfg := quick()
	cfg.Connect.Timeout = 13
	return cfg
}

func datagrams() *verbstest.PairConfig {
	cfg := quick()
	cfg.Type = verbs.UD
	return cfg
}

// setting is a pair whose end a sends through near, and b through far. Those differ only on RoCE.
type setting struct {
	near, far *verbstest.Fabric
	a, b      *verbstest.End
	side      string // the name of a's host or device
}

func everywhere(t *testing.T, cfg *verbstest.PairConfig, test func(*testing.T, setting)) {
	t.Run("plain", func(t *testing.T) {
		f := verbstest.New(t, &hca.Config{Devices: 2, Seed: 1})
		other := *cfg
		other.Device = "hca1"
		a, b := f.End(cfg), f.End(&other)
		connect(t, cfg, a, b)
		test(t, setting{f, f, a, b, "hca0"})
	})
	t.Run("fabric", func(t *testing.T) {
		f := verbstest.New(t, &hca.Config{Fabric: tree, Seed: 1})
		a, b := f.On("host0").PairWith(f.On("host3"), cfg)
		test(t, setting{f, f, a, b, "host0"})
	})
	t.Run("RoCE", func(t *testing.T) {
		near, far := verbstest.NewRoCE(t, &hca.Config{Seed: 1}), verbstest.NewRoCE(t, &hca.Config{Seed: 2})
		a, b := near.PairWith(far, cfg)
		test(t, setting{near, far, a, b, "host0"})
	})
}

func connect(t *testing.T, cfg *verbstest.PairConfig, a, b *verbstest.End) {
	t.Helper()
	for e, peer := range map[*verbstest.End]*verbstest.End{a: b, b: a} {
		if cfg.Type != verbs.UD {
			rig.Check(t, e.QP.Connect(peer.QP.Endpoint(), cfg.Connect))
			continue
		}
		rig.Check(t, e.QP.Activate(verbstest.QKey))
		aim(t, e, peer.QP.Endpoint().AHAttr(1), peer.QP.Num())
	}
}

func aim(t *testing.T, e *verbstest.End, av verbs.AHAttr, num verbs.QPN) {
	t.Helper()
	ah, err := e.PD.CreateAH(av)
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, ah.Close()) })
	e.Peer = verbs.UDDest{AH: ah, QPN: num, QKey: verbstest.QKey}
}

// slot is room for a GRH and a number.
const slot = 64

func receive(t *testing.T, e *verbstest.End, count int) {
	t.Helper()
	for i := range count {
		_, err := e.QP.PostRecv(verbs.RecvWR{WRID: uint64(i), SGList: []verbs.SGE{e.MR.SGE(i*slot, slot)}})
		rig.Check(t, err)
	}
}

// send posts messages that carry the numbers from first on, in one call.
func send(t *testing.T, e *verbstest.End, first, count int) {
	t.Helper()
	var wrs []verbs.SendWR
	for n := first; n < first+count; n++ {
		at := len(e.MR.Bytes())/2 + 4*n
		binary.BigEndian.PutUint32(e.MR.Bytes()[at:], uint32(n))
		wrs = append(wrs, verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled, SGList: []verbs.SGE{e.MR.SGE(at, 4)}, UD: e.Peer})
	}
	_, err := e.QP.PostSend(wrs...)
	rig.Check(t, err)
}

// received returns the numbers in the next messages.
func received(t *testing.T, e *verbstest.End, count int) (numbers []int) {
	t.Helper()
	for range count {
		wc := e.Wait()
		rig.Check(t, wc.Err())
		numbers = append(numbers, int(binary.BigEndian.Uint32(e.MR.Bytes()[int(wc.WRID)*slot+wc.ByteLen-4:])))
	}
	return numbers
}

func succeed(t *testing.T, e *verbstest.End, count int) {
	t.Helper()
	for range count {
		if wc := e.Wait(); wc.Err() != nil {
			t.Fatal(wc.Err(), e.QP.Explain())
		}
	}
}

// exchange wants messages to arrive once each, and in order.
func exchange(t *testing.T, from, to *verbstest.End, count int) {
	t.Helper()
	receive(t, to, count)
	send(t, from, 0, count)
	succeed(t, from, count)
	for want, got := range received(t, to, count) {
		if got != want {
			t.Fatalf("message %d arrived in place of %d", got, want)
		}
	}
}

// wantGivingUp sends a message that a rule must keep from being acknowledged.
func wantGivingUp(t *testing.T, e *verbstest.End, rule string) {
	t.Helper()
	send(t, e, 0, 1)
	wantStatus(t, e, verbs.StatusRetryExcErr)
	wantWords(t, e.QP.Explain().Error(), rule)
}

func wantStatus(t *testing.T, e *verbstest.End, status verbs.Status) {
	t.Helper()
	if wc := e.Wait(); wc.Status != status {
		t.Fatalf("the status is %v; want %v", wc.Status, status)
	}
}

func wantEvent(t *testing.T, d *verbs.Device, kind verbs.EventType) verbs.AsyncEvent {
	t.Helper()
	event, err := d.GetAsyncEvent(deadline(t))
	if err != nil || event.Type != kind {
		t.Fatalf("the event is %v (%v); want %v", event.Type, err, kind)
	}
	return event
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(text, w) {
			t.Errorf("%q is missing from:\n%s", w, text)
		}
	}
}

func wantStruck(t *testing.T, f *verbstest.Fault, want uint64) {
	t.Helper()
	if got := f.Struck(); got != want {
		t.Errorf("the rule struck %d times; want %d", got, want)
	}
}

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		rig.Check(t, err)
		return value
	}
}

func counts(t *testing.T, f *verbstest.Fabric) *ctl.Counts {
	return must[*ctl.Counts](t)(ctl.Count(t.Context(), f.Config().Socket))
}

func drops(t *testing.T, f *verbstest.Fabric, cause string) (total uint64) {
	for _, p := range counts(t, f).Ports {
		total += p.Drops[cause]
	}
	return total
}

func rules(t *testing.T, f *verbstest.Fabric) *ctl.Faults {
	return must[*ctl.Faults](t)(ctl.ListFaults(t.Context(), f.Config().Socket))
}
