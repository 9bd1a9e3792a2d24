package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/stall"
)

// maxGoroutineRanks stays within what a daemon gives one user.
const maxGoroutineRanks = 2048

// team is the job of ranks that are goroutines.
type team struct {
	ctx     context.Context // ends with the first failure
	end     context.CancelCauseFunc
	jobDone <-chan struct{} // of the context that Run was given
	label   string
	monitor *stall.Monitor
	cards   []string
	engines []*engine

	published, joined, left *gate
}

// gate opens once all ranks have come to it.
type gate struct {
	mu      sync.Mutex
	missing int
	open    chan struct{}
}

func newGate(ranks int) *gate { return &gate{missing: ranks, open: make(chan struct{})} }

func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	if g.missing--; g.missing == 0 {
		close(g.open)
	}
	g.mu.Unlock()
	select {
	case <-g.open:
		return nil
	case <-ctx.Done():
		return aborted(context.Cause(ctx))
	}
}

// Run runs a job of n ranks as goroutines, and returns when all have. It needs no launcher and
// no daemon, so it suits tests. main gets its rank's world, and need not call Finalize.
//
// The first rank that fails aborts the job, and Run returns its error. So does the end of ctx,
// a deadlock, and what [Comm.Finalize] would find. n can be up to 2,048. With a strict Daemon, its findings are an error too.
func Run(ctx context.Context, n int, cfg *Config, main func(world *Comm) error) error {
	settled, err := cfg.settle()
	if err != nil {
		return err
	}
	if n < 1 || n > maxGoroutineRanks {
		return invalid("Run has %d ranks; it needs 1 to %d", n, maxGoroutineRanks)
	}
	if main == nil {
		return invalid("Run needs a function for its ranks")
	}
	err = runTeam(ctx, n, settled, main)
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) && !errors.Is(err, ErrAborted) {
		return aborted(err)
	}
	return err
}

func runTeam(ctx context.Context, n int, settled Config, main func(*Comm) error) (err error) {
	if len(settled.Devices) == 0 {
		daemon, startErr := startPrivate(ctx, n, settled)
		if startErr != nil {
			return startErr
		}
		defer func() { err = cmp.Or(err, daemon.close()) }()
		settled.Devices = daemon.dealt
	}

	t := &team{
		label: fmt.Sprintf("%x", rand.Uint64()), cards: make([]string, n), engines: make([]*engine, n),
		jobDone: ctx.Done(), published: newGate(n), joined: newGate(n), left: newGate(n),
	}
	t.ctx, t.end = context.WithCancelCause(ctx)
	defer t.end(nil)
	t.monitor = stall.NewMonitor(n, t.status, func(found stall.Finding) {
		if found.Fatal {
			t.end(deadlock(found.Report))
		} else {
			warn(found.Report)
		}
	})
	var ranks sync.WaitGroup
	for rank := range n {
		ranks.Add(1)
		go t.play(rank, settled, main, &ranks)
	}
	ranks.Wait()
	// No rank closes before all have ended, or the others would take that for the cause.
	defer t.close()
	return context.Cause(t.ctx)
}

func deadlock(report string) error { return errs.New(ErrDeadlock, "mpi: %s", report) }

func (t *team) play(rank int, cfg Config, main func(*Comm) error, ranks *sync.WaitGroup) {
	defer ranks.Done()
	err := errs.New(ErrAborted, "mpi: rank %d ended without returning, as by t.Fatal", rank)
	defer func() { t.failed(err) }()

	at := place{job: t, rank: rank, size: len(t.cards), done: t.jobDone}
	if at.size > runtime.GOMAXPROCS(0) || len(cfg.Devices) > 1 {
		at.manner = amongRanks
	}
	world, joinErr := join(t.ctx, at, cfg.Devices[rank%len(cfg.Devices)], cfg)
	if joinErr == nil {
		t.engines[rank] = world.engine
		joinErr = t.joined.pass(t.ctx)
	}
	if joinErr != nil {
		err = joinErr
		return
	}
	pprof.SetGoroutineLabels(pprof.WithLabels(t.ctx, pprof.Labels(jobLabel, t.label)))
	if err = main(world); err != nil {
		if name := fmt.Sprintf("rank %d: ", rank); !strings.HasPrefix(err.Error(), "mpi: "+name) {
			err = fmt.Errorf("%s%w", name, err)
		}
		return
	}
	err = world.engine.finalize(world)
}

func (t *team) close() {
	for _, e := range t.engines {
		if e != nil {
			e.locked(func() { e.leaving = true })
		}
	}
	for _, e := range t.engines {
		if e != nil {
			e.close()
		}
	}
}

func (t *team) status(rank int) stall.Status {
	s := t.engines[rank].status()
	if rank == len(t.engines)-1 { // once for all ranks
		s = withSenders(s, t.label)
	}
	return s
}

// The methods below make a team the job of its ranks.

func (t *team) publish(rank int, card string) error {
	t.cards[rank] = card
	return t.published.pass(t.ctx)
}

func (t *team) card(rank int) (string, error) { return t.cards[rank], nil }
func (t *team) leave() error                  { return t.left.pass(t.ctx) }
func (t *team) watch(*engine)                 {}
func (t *team) stalled(rank int)              { t.monitor.Hint(rank) }
func (t *team) abort(_ int, why error)        { t.end(why) }

func (t *team) failed(why error) {
	if why != nil {
		t.end(why)
	}
}
