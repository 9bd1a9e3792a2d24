//go:build linux

package conformance

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// patience is how long a test waits before it calls something missing.
const patience = 30 * time.Second

// world is a fabric with two ends, for one run of one case.
type world struct {
	*testing.T
	ctx context.Context // ends when patience does
	*site
	before verbstest.Counters // the work of earlier cases at the site
	lane   lane
	setup  setup
	a, b   *end
	others []*end         // further ends that settle checks
	group  verbs.Endpoint // for multicast
	noise  *rand.Rand
	lastID uint64
	ledger [routes]uint64 // requests, by where they must have run
}

func newWorld(t *testing.T, at *site, l lane, m memory, s setup) *world {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	w := &world{T: t, ctx: ctx, site: at, lane: l, setup: s, noise: rand.New(rand.NewPCG(1, 1))}
	if l.strict {
		t.Cleanup(w.checkFindings)
	}
	w.before, w.group = w.counters(), newGroup(l)
	w.a, w.b = w.newEnd(at.hosts[0], at.devices[0], m.heapA, 0), w.newEnd(at.hosts[1], at.devices[1], m.heapB, s.srq)
	w.a.peer, w.b.peer = w.b, w.a
	if !s.unconnected {
		w.connect()
	}
	return w
}

func (w *world) connect() {
	w.Helper()
	w.a.connect(w.b.QP.Endpoint(), w.setup.tune)
	w.b.connect(w.a.QP.Endpoint(), w.setup.tune)
}

// counters returns what has been counted since the case began.
func (w *world) counters() verbstest.Counters {
	var now ctl.Counters
	for _, h := range slices.Compact(slices.Clone(w.hosts[:])) {
		now.Add(w.inspect(h).Totals)
	}
	then := w.before
	return verbstest.Counters{
		DirectRequests: now.Direct - then.DirectRequests, DaemonRequests: now.Daemon - then.DaemonRequests,
		RNRNAKs: now.RNRNAKs - then.RNRNAKs, Timeouts: now.Timeouts - then.Timeouts, Drops: now.Drops - then.Drops,
	}
}

// settle waits for all that the model predicts, and checks that nothing else happened.
func (w *world) settle() {
	w.Helper()
	ends := append([]*end{w.a, w.b}, w.others...)
	for _, e := range ends {
		e.drain()
	}
	w.checkLanes()
	for _, e := range ends {
		e.awaitLanding()
		e.acceptIdentifications()
		e.acceptJunk()
	}
	for _, e := range ends {
		e.checkIdle()
		e.checkMemory()
		e.backlog = false
	}
}

// checkLanes also waits for unsignaled requests, which only the counters show.
func (w *world) checkLanes() {
	w.Helper()
	least := w.ledger[byPoster] + w.ledger[byDaemon] + w.ledger[byEither]
	var got verbstest.Counters
	for got = w.counters(); got.DirectRequests+got.DaemonRequests < least && w.ctx.Err() == nil; {
		got = w.counters()
	}
	total := got.DirectRequests + got.DaemonRequests
	if total < least || total > least+w.ledger[perhaps] || !w.lane.direct && got.DirectRequests > 0 ||
		got.DirectRequests < w.ledger[byPoster] || got.DaemonRequests < w.ledger[byDaemon] {
		w.Fatalf("%d requests ran directly and %d in the daemon; want %d and %d, with %d on either lane and %d that may not run",
			got.DirectRequests, got.DaemonRequests, w.ledger[byPoster], w.ledger[byDaemon], w.ledger[byEither], w.ledger[perhaps])
	}
}

func (w *world) eventually(what string, done func() bool) {
	w.Helper()
	for !done() {
		if w.ctx.Err() != nil {
			w.Fatalf("gave up waiting for %s", what)
		}
		runtime.Gosched()
	}
}

func (w *world) ok(err error) {
	if err != nil {
		w.Helper()
		w.Fatal(err)
	}
}

func (w *world) equal(what string, got, want any) {
	if !reflect.DeepEqual(got, want) {
		w.Helper()
		w.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// is checks that err matches kind, and says each of the words.
func (w *world) is(err, kind error, words ...string) {
	w.Helper()
	if !errors.Is(err, kind) {
		w.Fatalf("got error %v, want one that matches %q", err, kind)
	}
	w.says(err.Error(), words...)
}

func (w *world) says(text string, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			w.Fatalf("%q does not say %q", text, word)
		}
	}
}

// either returns what holds on InfiniBand or on RoCE, whichever the world has.
func either[T any](w *world, infiniBand, roce T) T {
	if w.lane.roce {
		return roce
	}
	return infiniBand
}

func (w *world) firstPort(d *verbs.Device) verbs.PortAttr {
	w.Helper()
	attr, err := d.QueryPort(1)
	w.ok(err)
	return attr
}

// keep has an object closed when the case ends.
func (w *world) keep(object io.Closer, err error) {
	w.Helper()
	w.ok(err)
	w.Cleanup(func() {
		if err := object.Close(); err != nil {
			w.Error(err)
		}
	})
}

// errOf keeps only the error of a call.
func errOf[T any](_ T, err error) error { return err }
