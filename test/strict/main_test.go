//go:build linux

package strict

import (
	"bytes"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	send, write, read = verbs.OpSend, verbs.OpRDMAWrite, verbs.OpRDMARead
	rights            = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead
)

// world is two ends, which may be on two daemons.
type world struct {
	*testing.T
	near, far *verbstest.Fabric
	a, b      *verbstest.End
}

// places are where strict mode must work.
var places = map[string]func(t *testing.T) (near, far *verbstest.Fabric){
	"plain": func(t *testing.T) (_, _ *verbstest.Fabric) { return alone(t, &hca.Config{Strict: true}) },
	"fabric": func(t *testing.T) (_, _ *verbstest.Fabric) {
		return alone(t, &hca.Config{Strict: true, Fabric: "crossbar:hosts=2,link=sdr4x"})
	},
	"roce": func(t *testing.T) (_, _ *verbstest.Fabric) {
		return verbstest.NewRoCE(t, &hca.Config{Strict: true}), verbstest.NewRoCE(t, &hca.Config{Strict: true})
	},
}

func alone(t *testing.T, cfg *hca.Config) (near, far *verbstest.Fabric) {
	f := verbstest.New(t, cfg)
	return f, f
}

func newWorld(t *testing.T, near, far *verbstest.Fabric, cfg verbstest.PairConfig) *world {
	w := &world{T: t, near: near, far: far}
	w.a, w.b = near.PairWith(far, &cfg)
	return w
}

// leniently runs a test on a daemon that is not strict.
func leniently(t *testing.T, cfg verbstest.PairConfig, test func(w *world)) {
	t.Run("lenient", func(t *testing.T) {
		near, far := alone(t, nil)
		test(newWorld(t, near, far, cfg))
	})
}

// strictly runs a test in each place. Off the plain daemon its memory is private.
func strictly(t *testing.T, cfg verbstest.PairConfig, test func(w *world)) {
	for name, start := range places {
		t.Run(name, func(t *testing.T) {
			near, far := start(t)
			cfg.Heap = name != "plain"
			test(newWorld(t, near, far, cfg))
		})
	}
}

// attempts is for bugs that a program can get away with, if it is descheduled for longer than its sends are held.
const attempts = 5

func (w *world) ok(_ any, err error) {
	w.Helper()
	rig.Check(w, err)
}

func (w *world) keep(object interface{ Close() error }, err error) {
	w.Helper()
	rig.Check(w, err)
	w.Cleanup(func() { rig.Check(w, object.Close()) })
}

// request is signaled, and for n bytes at offset at of both regions.
func (w *world) request(id uint64, op verbs.Opcode, at, n int) verbs.SendWR {
	return verbs.SendWR{
		WRID: id, Opcode: op, Flags: verbs.SendSignaled, SGList: []verbs.SGE{w.a.MR.SGE(at, n)}, Remote: w.b.MR.Remote().At(uint64(at)), UD: w.a.Peer,
	}
}

func (w *world) post(wrs ...verbs.SendWR) {
	w.Helper()
	w.ok(w.a.QP.PostSend(wrs...))
}

func (w *world) receive(e *verbstest.End, id uint64, at, n int) {
	w.Helper()
	w.ok(e.QP.PostRecv(verbs.RecvWR{WRID: id, SGList: []verbs.SGE{e.MR.SGE(at, n)}}))
}

// await waits for a success at each end in turn, and returns the last.
func (w *world) await(ends ...*verbstest.End) (wc verbs.WC) {
	w.Helper()
	for _, e := range ends {
		if wc = e.Wait(); wc.Err() != nil {
			w.Fatalf("request %d failed: %v", wc.WRID, e.QP.Explain())
		}
	}
	return wc
}

func (w *world) moveTo(e *verbstest.End, state verbs.QPState) {
	w.Helper()
	rig.Check(w, e.QP.Modify(verbs.QPAttr{State: state}, verbs.AttrState))
}

func fill(b []byte, with byte) { copy(b, bytes.Repeat([]byte{with}, len(b))) }

func holds(b []byte, want byte) bool { return bytes.Count(b, []byte{want}) == len(b) }

func wantWords(t testing.TB, text string, all ...string) {
	t.Helper()
	for _, words := range all {
		if !strings.Contains(text, words) {
			t.Errorf("%q is not in:\n%s", words, text)
		}
	}
}
