package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

// process is the job of a rank that is a process.
type process struct {
	launcher  *pmi.Client // nil in a world of one
	informant atomic.Pointer[stall.Informant]
	monitor   atomic.Pointer[stall.Monitor] // at rank 0, unless hcarun has one
	released  atomic.Bool                   // from Finalize, by the monitor
	ctx       context.Context
	closers   []func() error
	ending    sync.Once
	result    error
}

// launched is set once the launcher's socket has been used, which serves only once.
var launched atomic.Bool

// launcherSocket stays open after a failure. Hydra kills a rank that closes it, before that can say why.
var launcherSocket *os.File

// Init joins the job that a launcher has started, and returns its world (MPI_Init and
// MPI_COMM_WORLD). With no launcher that is a world of one, which needs no daemon unless
// HCAD_SOCKET names one. The job is aborted when ctx ends. Each rank must call Finalize before it exits.
func Init(ctx context.Context, cfg *Config) (*Comm, error) {
	settled, err := cfg.settle()
	if err != nil {
		return nil, err
	}
	p := &process{ctx: ctx}
	world, err := p.start(ctx, settled)
	if err != nil {
		_ = p.release()
		return nil, err
	}
	world.process = p
	world.engine.answerSignals()
	return world, nil
}

func numberFromEnvironment(variable string, least int) (int, error) {
	n, err := strconv.Atoi(setting(variable))
	if err != nil || n < least || n >= maxRanks {
		return 0, invalid("%s is %q, which no launcher would set; start the program with hcarun or MPICH's mpiexec", variable, os.Getenv(variable))
	}
	return n, nil
}

// inherited returns a descriptor from the launcher, which the program's own children do not get.
func inherited(variable string) (*os.File, error) {
	fd, err := numberFromEnvironment(variable, 0)
	if err != nil {
		return nil, err
	}
	return sys.FD(fd).Inherit(variable), os.Unsetenv(variable)
}

func (p *process) findPlace() (place, error) {
	at := place{job: p, size: 1, done: p.ctx.Done()}
	if launched.Load() {
		return at, invalid("Init has been called already")
	}
	if setting(pmi.FDVariable) == "" {
		return at, refuseForeignLauncher()
	}
	launched.Store(true)
	var rankErr, sizeErr error
	at.rank, rankErr = numberFromEnvironment(pmi.RankVariable, 0)
	at.size, sizeErr = numberFromEnvironment(pmi.SizeVariable, at.rank+1)
	socket, err := inherited(pmi.FDVariable)
	launcherSocket = socket
	if err = errors.Join(err, rankErr, sizeErr, os.Setenv(childVariable, "true")); err != nil {
		return at, err
	}
	neighbours, err := numberFromEnvironment(pmi.LocalSizeVariable, 1)
	if err != nil {
		neighbours = at.size
	}
	if neighbours > runtime.NumCPU() {
		at.manner = amongProcesses
	}
	if p.launcher, err = pmi.NewClient(socket); err != nil {
		return at, fmt.Errorf("mpi: %w", err)
	}
	return at, nil
}

func (p *process) start(ctx context.Context, cfg Config) (*Comm, error) {
	at, err := p.findPlace()
	if err != nil {
		return nil, err
	}
	if len(cfg.Devices) > 0 {
		return join(ctx, at, cfg.Devices[at.rank%len(cfg.Devices)], cfg)
	}
	configured := cfg.Daemon != nil || cfg.MachineFile != ""
	if at.size == 1 && (configured || os.Getenv(ctl.SocketVariable) == "") {
		daemon, err := startPrivate(ctx, 1, cfg)
		if err != nil {
			return nil, err
		}
		p.closers = append(p.closers, daemon.close)
		return join(ctx, at, daemon.dealt[0], cfg)
	} else if configured {
		return nil, invalid("ranks that are processes cannot share a private daemon; leave Daemon and MachineFile out, and give hcarun their flags")
	}
	device, err := verbs.Open(ctx, "", nil)
	if err != nil {
		return nil, fmt.Errorf("mpi: start rank %d: %w", at.rank, err)
	}
	p.closers = append(p.closers, device.Close)
	if device.Info().Host != "" && at.size > runtime.NumCPU() { // emulated hosts share this machine's cores
		at.manner = amongProcesses
	}
	return join(ctx, at, device, cfg)
}

func (p *process) release() (err error) {
	for i := len(p.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, p.closers[i]())
	}
	return err
}

// Finalize waits until all ranks have called it, and releases the rank's resources (MPI_Finalize). Call it on
// what Init returned. It first completes the requests that were freed or not waited for. It returns ErrPending for a
// request that cannot complete or a message that was never received, and the error of a rank that has failed or of
// a request that nobody has waited for. The launcher then ends the job when the process exits.
//
// It may be deferred. If the rank returns early and leaves others waiting for it, Finalize fails, so that the rank can
// print its own error. When a panic runs it, it does nothing, so that the panic is printed and ends the job.
//
// The ranks of a [Run] need not call it: there it does nothing, and Run finalizes each rank that returns nil.
func (c *Comm) Finalize() error {
	if c == nil {
		return errNilComm
	}
	p := c.process
	if p == nil {
		if c.context != worldContext {
			return invalid("Finalize must be called on the world, as Init returned it")
		}
		return nil
	}
	if panicking() {
		return nil // a caller that exits on an error would hide the panic too
	}
	p.ending.Do(func() { p.result = p.finalize(c) })
	return p.result
}

func (p *process) finalize(world *Comm) error {
	err := world.engine.finalize(world)
	if informant := p.informant.Load(); informant != nil && err != nil {
		informant.Fail(err)
	}
	if errors.Is(err, ErrPending) && p.launcher != nil {
		time.Sleep(headStart) // the cause may be a rank that has failed, and is about to say why
	}
	world.engine.close()
	// Hydra kills all ranks once one exits unfinalized, and another that was released may still have an error to print.
	if p.launcher != nil && (err == nil || p.released.Load()) {
		err = errors.Join(err, p.launcher.Finalize(), launcherSocket.Close())
	}
	return errors.Join(err, p.release())
}

// panicking reports whether the caller runs among the deferred calls of a panic.
func panicking() bool {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if found := frame.Function == "runtime.gopanic"; found || !more {
			return found
		}
	}
}

// The methods below make a process the job of its rank.

func cardKey(rank int) string { return fmt.Sprint("softhca-", rank) }

func (p *process) publish(rank int, card string) error {
	if p.launcher == nil {
		return nil
	}
	if err := p.launcher.Put(cardKey(rank), card); err != nil {
		return err
	}
	return p.barrier()
}

// barrier also returns when the job's context ends, since the launcher may be waiting for a rank that never comes.
func (p *process) barrier() error {
	passed := make(chan error, 1)
	go func() { passed <- p.launcher.Barrier() }()
	select {
	case err := <-passed:
		return err
	case <-p.ctx.Done():
		return aborted(context.Cause(p.ctx))
	}
}

func (p *process) card(rank int) (string, error) { return p.launcher.Get(cardKey(rank)) }

func (p *process) leave() error {
	if p.launcher == nil {
		return nil
	}
	return p.barrier()
}

func (p *process) stalled(int) {
	if informant := p.informant.Load(); informant != nil {
		informant.Hint()
	} else if monitor := p.monitor.Load(); monitor != nil {
		monitor.Look()
	}
}

// headStart lets a rank that has failed exit before those that fail because of it, since launchers blame the first.
const headStart = 200 * time.Millisecond

// failed mostly need not tell anyone: the rank's calls return the reason.
func (p *process) failed(why error) {
	lost, follows := errors.AsType[peerLost](why)
	if follows {
		time.Sleep(headStart)
	}
	if lost.withHost { // after a mere exit, Hydra would wait for that host for ever
		p.abort(1, why)
	}
}

// lastWords lets Hydra forward a rank's output, which it drops once it hears of an abort.
const lastWords = 200 * time.Millisecond

func (p *process) abort(status int, why error) {
	_, _ = fmt.Fprintln(os.Stderr, why)
	if p.launcher != nil {
		time.Sleep(lastWords)
		p.launcher.Abort(status)
	}
	os.Exit(status)
}
