//go:build linux

package strict

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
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
var places = map[string]func(t *testing.T, hold time.Duration) (near, far *verbstest.Fabric){
	"plain": func(t *testing.T, hold time.Duration) (_, _ *verbstest.Fabric) {
		return alone(t, &hca.Config{Strict: true, Hold: hold})
	},
	"fabric": func(t *testing.T, hold time.Duration) (_, _ *verbstest.Fabric) {
		return alone(t, &hca.Config{Strict: true, Hold: hold, Fabric: "crossbar:hosts=2,link=sdr4x"})
	},
	"roce": func(t *testing.T, hold time.Duration) (_, _ *verbstest.Fabric) {
		b := new(brake)
		near := verbstest.NewRoCE(t, &hca.Config{Strict: true, Hold: hold})
		far := verbstest.NewRoCE(t, &hca.Config{Strict: true, Hold: hold, Logger: slog.New(slog.NewTextHandler(b, nil))})
		brakes.Store(far, b)
		return near, far
	},
}

// brake is a daemon's log, which stops that daemon for as long as a write to it lasts.
type brake struct{ during atomic.Pointer[func()] }

var brakes sync.Map // by fabric

func (b *brake) Write(line []byte) (int, error) {
	if during := b.during.Swap(nil); during != nil {
		(*during)()
	}
	return len(line), nil
}

// postTogether has the requests reach their responder at once. Over UDP their sender could be descheduled between them.
func (w *world) postTogether(wrs ...verbs.SendWR) {
	w.Helper()
	w.post(wrs...)
	b, overUDP := brakes.Load(w.far)
	if !overUDP {
		return
	}
	stopped, sent := make(chan struct{}), make(chan struct{})
	defer close(sent)
	b.(*brake).during.Store(new(func() {
		close(stopped)
		<-sent
	}))
	if _, err := w.b.PD.CreateQP(verbs.QPInitAttr{}); err == nil {
		w.Fatal("the daemon has no failed call to log")
	}
	<-stopped
	w.ok(w.a.CQ.Poll(make([]verbs.WC, 1))) // which finds nothing, and so sends them
	counted := func() bool {
		counts, err := ctl.Count(w.Context(), w.near.Config().Socket)
		rig.Check(w, err)
		return counts.Ports[0].PacketsSent >= uint64(len(wrs))
	}
	rig.Eventually(w, "the requests to be counted", counted)
	counted() // by this answer the daemon has flushed what it had counted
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
func strictly(t *testing.T, cfg verbstest.PairConfig, test func(w *world)) { withHold(t, 0, cfg, test) }

// untilPolled holds sends until their program polls or waits, however long it is descheduled.
const untilPolled = time.Hour

func withHold(t *testing.T, hold time.Duration, cfg verbstest.PairConfig, test func(w *world)) {
	for name, start := range places {
		t.Run(name, func(t *testing.T) {
			near, far := start(t, hold)
			cfg.Heap = name != "plain"
			test(newWorld(t, near, far, cfg))
		})
	}
}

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
