package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

// coordinate runs the jobs in two worker processes, so that the daemon is a third, as hcad would be.
func coordinate(ctx context.Context, o *options, jobs []job, out *printer) (err error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	defer stop()
	var started []*worker
	defer func() {
		for _, w := range slices.Backward(started) {
			w.stop()
		}
	}()
	socket := os.Getenv(ctl.SocketVariable)
	if socket == "" && o.path != "udp" {
		host, err := hca.Start(nil)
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
			ready := daemon.ask(o.link)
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
	for i := 0; err == nil && i < len(jobs); i++ {
		var o outcome
		if o, err = runJob(workers, jobs[i]); err == nil {
			err = out.print(jobs[i], o)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type worker struct {
	cmd      *exec.Cmd
	orders   io.WriteCloser
	outcomes *json.Decoder
}

func startWorkers(ctx context.Context, envs [2][]string) (workers []*worker, err error) {
	var reads, writes [2]*os.File
	for i := range reads {
		if reads[i], writes[i], err = os.Pipe(); err != nil {
			return nil, err
		}
		defer reads[i].Close()
		defer writes[i].Close()
	}
	for i, env := range envs {
		w, err := startWorker(ctx, workerCommand, env, reads[i], writes[1-i])
		if err != nil {
			return workers, err
		}
		workers = append(workers, w)
	}
	return workers, nil
}

func startWorker(ctx context.Context, command string, env []string, files ...*os.File) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &worker{cmd: exec.CommandContext(ctx, self, command)}
	w.cmd.Env, w.cmd.Stderr, w.cmd.ExtraFiles = env, os.Stderr, files
	if w.orders, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	outcomes, err := w.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	w.outcomes = json.NewDecoder(outcomes)
	return w, w.cmd.Start()
}

func (w *worker) ask(order any) (o outcome) {
	if errors.Join(json.NewEncoder(w.orders).Encode(order), w.outcomes.Decode(&o)) != nil {
		o.Failure = fmt.Sprintf("the worker with pid %d has died", w.cmd.Process.Pid)
	}
	return o
}

// stop makes the worker exit, which it does as soon as its orders end.
func (w *worker) stop() {
	_ = w.orders.Close()
	_ = w.cmd.Wait() // any failure has been reported as an outcome
}

// runJob returns the initiator's outcome, or the first failure: the other end may be spinning by then.
func runJob(workers []*worker, j job) (measured outcome, err error) {
	outcomes := make(chan outcome, len(workers))
	for i, w := range workers {
		go func() { outcomes <- w.ask(order{j, []side{initiator, target}[i]}) }()
	}
	for range workers {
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
