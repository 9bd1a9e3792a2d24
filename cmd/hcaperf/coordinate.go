package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

// An executor carries out one side of each job.
type executor interface{ ask(order) outcome }

// coordinate runs the jobs in two worker processes, so that the daemon is a third, as hcad would be.
func coordinate(ctx context.Context, o *options, jobs []job, out *printer) error {
	var started []*worker
	defer func() {
		for _, w := range slices.Backward(started) {
			w.stop()
		}
	}()
	socket := os.Getenv(ctl.SocketVariable)
	if socket == "" && o.path != "udp" || o.emulation.Emulates() {
		host, err := o.emulation.Start(hca.Config{})
		if err != nil {
			return err
		}
		defer host.Close()
		socket = host.Socket()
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
		if envs[i] = append(os.Environ(), ctl.SocketVariable+"="+socket); o.path == "daemon" {
			envs[i] = append(envs[i], ctl.DirectVariable+"=false")
		}
	}
	workers, err := startWorkers(ctx, envs)
	started = append(started, workers...)
	if err != nil {
		return err
	}
	return runJobs(workers[0], workers[1], jobs, out)
}

func runJobs(leader, follower executor, jobs []job, out *printer) error {
	for _, j := range jobs {
		o, err := runJob(leader, follower, j)
		if err == nil {
			err = out.print(j, o)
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
