package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

// An executor carries out one side of each job.
type executor interface{ ask(order) outcome }

// coordinate runs the jobs in two worker processes, so that the daemon is a third, as hcad would be.
func coordinate(ctx context.Context, o *options, names []string, out *printer) error {
	var started []*worker
	defer func() {
		for _, w := range slices.Backward(started) {
			w.stop()
		}
	}()
	socket := os.Getenv(ctl.SocketVariable)
	if socket == "" && o.path != "udp" || o.emulation.Emulates() {
		host, err := o.startDaemon()
		if err != nil {
			return err
		}
		defer host.Close()
		socket = host.Socket()
	}
	if o.path != "udp" {
		var err error
		if o.span, err = findSpan(ctx, socket, o.hosts); err != nil {
			return err
		}
	}
	var envs [2][]string
	for i := range envs {
		if o.path == "udp" {
			// It cleans up when its input ends, so it is not killed with the workers.
			daemon, err := startWorker(context.WithoutCancel(ctx), daemonCommand, nil)
			if err != nil {
				return err
			}
			started = append(started, daemon)
			ready := daemon.exchange(o.link)
			if socket = ready.Socket; ready.Failure != "" {
				return errors.New(ready.Failure)
			}
		}
		if envs[i] = append(os.Environ(), ctl.SocketVariable+"="+socket, ctl.HostVariable+"="+o.span.ends()[i]); o.path == "daemon" {
			envs[i] = append(envs[i], ctl.DirectVariable+"=false")
		}
	}
	workers, err := startWorkers(ctx, envs)
	started = append(started, workers...)
	if err != nil {
		return err
	}
	return o.runJobs(workers[0], workers[1], names, out)
}

// startDaemon starts a private one, which logs only what the flags of emulation are there to provoke.
func (o *options) startDaemon() (*hca.Daemon, error) {
	var cfg hca.Config
	if o.emulation.Strict || len(o.emulation.Faults) > 0 {
		cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	return o.emulation.Start(cfg)
}

func (o *options) runJobs(leader, follower executor, names []string, out *printer) error {
	jobs, err := o.jobs(names)
	if err != nil {
		return err
	}
	for i, j := range jobs {
		measured, err := runJob(leader, follower, j)
		if err == nil {
			err = out.print(j, measured)
		}
		if err == nil && (i == len(jobs)-1 || jobs[i+1].Test != j.Test) {
			err = out.endTest()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runJob returns the initiator's outcome, or the first failure: the other end may be spinning by then.
func runJob(leader, follower executor, j job) (measured outcome, err error) {
	outcomes := make(chan outcome, 2)
	go func() { outcomes <- leader.ask(order{Job: j, Side: initiator}) }()
	go func() { outcomes <- follower.ask(order{Job: j, Side: target}) }()
	for range 2 {
		o := <-outcomes
		if o.Failure != "" {
			return o, fmt.Errorf("%v: %s", j, o.Failure)
		}
		if o.Iters > 0 {
			measured = o
		}
	}
	return measured, nil
}
