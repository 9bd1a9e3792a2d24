package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/internal/sys"
)

const (
	traceVariable     = "HCAMPI_TRACE"
	localRankVariable = "MPI_LOCALRANKID"
)

// job is the keeper's state. One goroutine owns it.
type job struct {
	ranks      []*rank
	variables  map[string]any // the ranks' environment, where it differs from ours
	host       *hca.Daemon    // nil if the daemon is not ours
	hosts      []string       // by rank; nil without a fabric
	log        *cli.Log       // that daemon's
	strict     bool
	server     *pmi.Server
	output     *output
	departures departures

	orders    <-chan order
	childEnds chan os.Signal
	served    chan service
	barrier   chan struct{}
	stalls    chan stall.Finding

	passed map[syscall.Signal]bool
	ending ending
	// verdict is set if the job ends for another reason than a rank's failure.
	verdict *verdict
}

// service is the end of a rank's conversation with the PMI server.
type service struct {
	rank    *rank
	outcome pmi.Outcome
}

// keep runs a job to its end.
func keep(opts options, program []string, orders <-chan order) error {
	j := &job{
		strict: opts.emulation.Strict, orders: orders, output: newOutput(opts.tag), passed: map[syscall.Signal]bool{},
		childEnds: make(chan os.Signal, 1), served: make(chan service, opts.ranks),
		barrier: make(chan struct{}, 1), stalls: make(chan stall.Finding),
		variables: map[string]any{
			pmi.SizeVariable: opts.ranks, pmi.LocalSizeVariable: opts.ranks,
			keeperVariable: nil, "PMI_PORT": nil, // that of an outer launcher
		},
	}
	if opts.trace {
		j.variables[traceVariable] = 1
	}
	j.server = pmi.NewServer(opts.ranks, func() { offer(j.barrier, struct{}{}) })
	signal.Notify(j.childEnds, unix.SIGCHLD)

	switch err := j.start(opts, program); {
	case errors.Is(err, unix.EMFILE):
		j.end(&verdict{1, sys.NameLimit(err).Error() + ", or run fewer ranks"})
	case errors.Is(err, errCannotRun):
		j.end(&verdict{child.StartStatus(err), err.Error()})
	case cli.IsUsage(err):
		j.end(&verdict{2, err.Error()})
	case err != nil:
		j.end(&verdict{1, err.Error()})
	}
	_, _ = unix.Setsid() // fails only for a group's leader, which a new child is not
	j.supervise()
	return j.finish()
}

// offer sends a value unless one is waiting already.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

func (j *job) start(opts options, program []string) error {
	path, err := child.Find(program[0])
	if err != nil {
		return fmt.Errorf("%w %s: %w%s", errCannotRun, program[0], errors.Unwrap(err), pathHint(program[0]))
	}
	if j.departures, err = newDepartures(); err != nil {
		return err
	}
	socket := os.Getenv(ctl.SocketVariable)
	if socket == "" || opts.emulation.Emulates() {
		if err := j.startDaemon(opts.emulation); err != nil {
			return err
		}
		socket = j.host.Socket()
	}
	if err := j.place(opts, socket); err != nil {
		return err
	}
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer nothing.Close()
	var monitors []io.ReadWriter
	for stdin := os.Stdin; len(j.ranks) < opts.ranks; stdin = nothing {
		if err := j.startRank(path, program, stdin); err != nil {
			return err
		}
		monitors = append(monitors, j.ranks[len(monitors)].monitor)
	}
	stall.Watch(monitors, func(found stall.Finding) { j.stalls <- found }, func(rank int, why string) { j.ranks[rank].finalizeError.Store(&why) })
	return nil
}

// pathHint helps those whose last launcher looked in the current directory.
func pathHint(name string) string {
	if _, err := child.Find("./" + name); err != nil {
		return ""
	}
	return "; for the one in this directory, give ./" + name
}

func (j *job) startDaemon(emulation cli.Emulation) error {
	from, log, err := os.Pipe()
	if err != nil {
		return err
	}
	j.output.forward(from, &stream{to: j.output.stderr})
	j.log = cli.NewLog(log, slog.LevelWarn)
	j.host, err = emulation.Start(hca.Config{Logger: j.log.Logger})
	if err == nil {
		j.variables[ctl.SocketVariable] = j.host.Socket()
	}
	return err
}

// supervise returns when no process is left.
func (j *job) supervise() {
	for !j.over() {
		select {
		case <-j.childEnds:
			child.Reap(j.noteExit)
		case s := <-j.served:
			s.rank.served, s.rank.outcome = true, s.outcome
			_ = unix.Shutdown(s.rank.pmiFD, unix.SHUT_RD) // gives an abort its place among the departures
		case <-j.barrier:
		case found := <-j.stalls:
			j.noteStall(found)
		case <-j.output.broken:
			j.end(j.output.failure())
		case o, alive := <-j.orders:
			j.obey(o, alive)
		case <-j.ending.tick:
		}
		if !j.ending.begun() {
			j.judge()
		}
	}
}

func (j *job) noteStall(found stall.Finding) {
	switch {
	case j.ending.begun():
	case found.Fatal:
		j.end(&verdict{1, found.Report})
		j.ending.graceEnds = time.Now().Add(releaseGrace)
		for _, rank := range found.Finalizing {
			j.ending.released = append(j.ending.released, j.ranks[rank])
		}
	default:
		go j.output.say(found.Report) // the reader may have stopped reading
	}
}

func (j *job) noteExit(pid int, status syscall.WaitStatus) {
	for _, r := range j.ranks {
		if r.pid == pid && !r.exited {
			r.exited, r.status = true, status
			_ = unix.Shutdown(r.pmiFD, unix.SHUT_RDWR) // its children may hold the other end
		}
	}
}

func (r *rank) running() bool { return !r.exited || !r.served }

// judge ends the job if a rank has failed, or all have finished.
func (j *job) judge() {
	waiting := j.server.InBarrier()
	for _, r := range j.ranks {
		r.deserted = waiting && !r.running()
	}
	if slices.ContainsFunc(j.ranks, func(r *rank) bool { return r.failure() != nil }) {
		j.markSuspects()
		j.end(nil)
	} else if !slices.ContainsFunc(j.ranks, (*rank).running) {
		j.end(nil)
	}
}

func (j *job) obey(o order, frontAlive bool) {
	s := syscall.Signal(o &^ delivered)
	switch {
	case !frontAlive:
		j.orders = nil
		j.kill(unix.SIGKILL)
	case s == unix.SIGINT && j.passed[s]:
		j.kill(s)
	case s == unix.SIGUSR1:
		// It only asks a question, and would kill a wrapper script or a program that is not MPI.
		all := child.Survey()
		for _, r := range j.ranks {
			if !r.exited {
				child.SignalAll(all.Handlers(r.pid, s), s)
			}
		}
	default:
		j.passed[s] = true
		for _, r := range j.ranks {
			if !r.exited && o&delivered == 0 {
				_ = unix.Kill(r.pid, s) // until it is reaped, its pid is its own
			}
		}
	}
}
