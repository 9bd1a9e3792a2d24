package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// worker is a child process that takes orders.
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

func (w *worker) ask(o order) outcome { return w.exchange(o) }

func (w *worker) exchange(order any) (o outcome) {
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
