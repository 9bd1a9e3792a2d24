//go:build linux

package mpi_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbstest"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// complaint is the panic by which a rank gives up. attempt makes it the rank's error, which ends the job.
type complaint struct{ error }

func complain(format string, args ...any) {
	var places []string
	for depth := 1; ; depth++ {
		_, file, line, found := runtime.Caller(depth)
		if !found {
			break
		}
		if name := filepath.Base(file); strings.HasSuffix(name, "_test.go") && name != "play_test.go" {
			places = append(places, fmt.Sprintf("%s:%d", name, line))
		}
	}
	panic(complaint{fmt.Errorf("%v: %w", places, fmt.Errorf(format, args...))})
}

func attempt(do func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case complaint:
			err = r.error
		default:
			panic(r)
		}
	}()
	do()
	return nil
}

func insist(holds bool, format string, args ...any) {
	if !holds {
		complain(format, args...)
	}
}

func sure(err error) {
	if err != nil {
		complain("%w", err)
	}
}

func got[T any](value T, err error) T {
	sure(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

// failsWith wants an error of a kind, which says all of some words.
func failsWith(err, kind error, words ...string) {
	insist(errors.Is(err, kind), "the error is %v; want %v", err, kind)
	for _, word := range words {
		insist(strings.Contains(err.Error(), word), "the error lacks %q: %v", word, err)
	}
}

// outside runs checks in the test's own goroutine.
func outside(t *testing.T, checks func()) {
	t.Helper()
	if err := attempt(checks); err != nil {
		t.Fatal(err)
	}
}

// outcomeOf runs a job that may fail.
func outcomeOf(t *testing.T, ranks int, cfg *mpi.Config, main func(c *mpi.Comm)) error {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	return mpi.Run(ctx, ranks, rig.JobConfig(cfg), func(c *mpi.Comm) error { return attempt(func() { main(c) }) })
}

func play(t *testing.T, ranks int, cfg *mpi.Config, main func(c *mpi.Comm)) {
	t.Helper()
	if err := outcomeOf(t, ranks, cfg, main); err != nil {
		t.Fatal(err)
	}
}

// duet plays a job of two ranks that do different things.
func duet(t *testing.T, cfg *mpi.Config, first, second func(c *mpi.Comm)) {
	t.Helper()
	play(t, 2, cfg, func(c *mpi.Comm) { [...]func(*mpi.Comm){first, second}[c.Rank()](c) })
}

// together runs n goroutines of a rank.
func together(c *mpi.Comm, n int, do func(i int)) {
	var all sync.WaitGroup
	failures := make([]error, n)
	for i := range n {
		all.Go(func() {
			if failures[i] = attempt(func() { do(i) }); failures[i] != nil {
				_ = c.Abort(1) // or the others may wait for it
			}
		})
	}
	all.Wait()
	sure(errors.Join(failures...))
}

// overUDP deals the ranks to two hosts.
func overUDP(t *testing.T, cfg mpi.Config, mishaps ctl.Mishaps) *mpi.Config {
	for range 2 {
		fabric := verbstest.NewRoCE(t, rig.HostConfig())
		cfg.Devices = append(cfg.Devices, fabric.Open(""))
		mishaps.Seed++
		outside(t, func() { sure(ctl.SetLinkMishaps(t.Context(), fabric.Config().Socket, "", 1, mishaps)) })
	}
	return &cfg
}

// onEachPath runs a test for each way in which a message can travel.
func onEachPath(t *testing.T, test func(t *testing.T, cfg *mpi.Config)) {
	t.Run("default", func(t *testing.T) { test(t, &mpi.Config{}) })
	t.Run("all off", func(t *testing.T) {
		test(t, &mpi.Config{InlineLimit: mpi.Off, EagerLimit: mpi.Off, Rings: mpi.Off, CacheLimit: mpi.Off, NoProgress: true})
	})
	t.Run("UDP", func(t *testing.T) { test(t, overUDP(t, mpi.Config{}, ctl.Mishaps{})) })
}

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 9*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// content returns bytes that depend on the seed, and must not be changed.
func content(seed, size int) []byte { return noise()[seed*61%mib:][:size] }

func holds(buf []byte, seed int) {
	insist(bytes.Equal(buf, content(seed, len(buf))), "the %d B of message %d are wrong", len(buf), seed)
}

func isStatus(s mpi.Status, source, tag, count int) {
	insist(s.Source == source && s.Tag == tag && s.Count == count && !s.Cancelled, "the status is %+v; want source %d, tag %d, count %d", s, source, tag, count)
}

func waited(r mpi.Request) mpi.Status { return got(r.Wait(context.Background())) }

// cueTag is for messages that only put two ranks in order.
const cueTag = 30000

func cue(c *mpi.Comm, to int)        { sure(mpi.Send(c, []byte{}, to, cueTag)) }
func awaitCue(c *mpi.Comm, from int) { got(mpi.Recv(c, []byte{}, from, cueTag)) }

// earnRings has two ranks talk until each has given the other a ring, if it may.
func earnRings(c *mpi.Comm, other int) {
	for range 16 {
		got(mpi.Sendrecv(c, []byte{}, other, cueTag, []byte{}, other, cueTag))
	}
}

// tally returns a rank's number that comes before some words in the summary of a trace.
func tally(trace fmt.Stringer, rank int, words string) (n int) {
	_, summary, _ := strings.Cut(trace.String(), fmt.Sprintf("rank %d: sent", rank))
	before, _, found := strings.Cut(summary, " "+words)
	insist(found, "rank %d has no summary with %q", rank, words)
	got(fmt.Sscan(before[strings.LastIndexByte(before, ' '):], &n))
	return n
}
