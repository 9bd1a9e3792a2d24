package mpi

import (
	"fmt"
	"os"
	"os/signal"

	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/internal/sys"
)

// warn prints a report that no call returns.
func warn(report string) { _, _ = fmt.Fprintln(os.Stderr, "mpi:", report) }

// withSenders adds to a rank's status whether a goroutine may yet send.
func withSenders(s stall.Status, label string) stall.Status {
	if s.Blocked && s.MayResume == "" {
		if place := possibleSender(label); place != "" {
			s.MayResume = fmt.Sprintf("a goroutine at %s may yet send", place)
		}
	}
	return s
}

// watch connects the rank to a deadlock monitor: hcarun's, or else one at rank 0.
func (p *process) watch(e *engine) {
	status := func() stall.Status {
		s := withSenders(e.status(), "")
		e.locked(func() { s.Finalizing, s.Closing = e.final.begun, e.final.closing > 0 })
		return s
	}
	release := func() {
		p.released.Store(true)
		e.locked(func() { e.fail(e.errorf(ErrDeadlock, "the call cannot complete, because the job is deadlocked")) })
	}
	e.relay = &relay{engine: e, status: status, release: release, answers: make(chan stall.Status, 1)}
	if socket, err := inherited(stall.Variable); err == nil {
		p.closers = append(p.closers, socket.Close)
		p.informant.Store(stall.Inform(socket, status, release))
		return
	}
	if e.size == 1 {
		p.monitor.Store(stall.NewMonitor(1, func(int) stall.Status { return status() }, func(found stall.Finding) {
			if found.Fatal {
				e.locked(func() { e.fail(deadlock(found.Report)) })
			} else {
				warn(found.Report)
			}
		}))
		return
	}
	if e.rank == 0 {
		p.monitor.Store(stall.NewMonitor(e.size, e.relay.ask, e.relay.conclude))
	}
}

// answerSignals lets a person ask for the rank's pending calls.
func (e *engine) answerSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, sys.InfoSignal)
	e.workers.Go(func() {
		defer signal.Stop(signals)
		for {
			select {
			case <-signals:
				_, _ = os.Stderr.WriteString(e.pending())
			case <-e.ctx.Done():
				return
			}
		}
	})
}
