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
	"syscall"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

// coordinate runs the jobs in two worker processes, so that the daemon is a third, as hcad would be.
func coordinate(ctx context.Context, o *options, jobs []job, out *printer) (err error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	defer stop()
	env := os.Environ()
	if os.Getenv(ctl.SocketVariable) == "" {
		host, err := hca.Start(nil)
		if err != nil {
			return err
		}
		defer host.Close()
		env = append(env, ctl.SocketVariable+"="+host.Socket())
	}
	if o.path == "daemon" {
		env = append(env, ctl.DirectVariable+"=false")
	}
	workers, err := startWorkers(ctx, env)
	defer func() {
		for _, w := range workers {
			w.stop()
		}
	}()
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

func startWorkers(ctx context.Context, env []string) (workers []*worker, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var reads, writes [2]*os.File
	for i := range reads {
		if reads[i], writes[i], err = os.Pipe(); err != nil {
			return nil, err
		}
		defer reads[i].Close()
		defer writes[i].Close()
	}
	for i := range reads {
		w := &worker{cmd: exec.CommandContext(ctx, self, workerCommand)}
		w.cmd.Env, w.cmd.Stderr, w.cmd.ExtraFiles = env, os.Stderr, []*os.File{reads[i], writes[1-i]}
		if w.orders, err = w.cmd.StdinPipe(); err != nil {
			return workers, err
		}
		outcomes, err := w.cmd.StdoutPipe()
		if err == nil {
			err = w.cmd.Start()
		}
		if err != nil {
			return workers, err
		}
		w.outcomes = json.NewDecoder(outcomes)
		workers = append(workers, w)
	}
	return workers, nil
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
		go func() {
			var o outcome
			err := json.NewEncoder(w.orders).Encode(order{j, []side{initiator, target}[i]})
			if err := errors.Join(err, w.outcomes.Decode(&o)); err != nil {
				o.Failure = fmt.Sprintf("the worker with pid %d has died", w.cmd.Process.Pid)
			}
			outcomes <- o
		}()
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
