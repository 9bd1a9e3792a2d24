//go:build linux

package soak

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/rig"
)

// worker is a running client, or hcarun with its ranks. A soak has thousands, so unlike a rig.Process it leaves nothing with the test.
type worker struct {
	cmd    *exec.Cmd
	exited chan struct{} // closed once all of its output has been read

	mu       sync.Mutex
	progress time.Time
	clients  []*os.Process // itself, or the ranks so far
	text     strings.Builder
}

// shift is the workers that talk to each other.
type shift []*worker

func (s shift) with(c *crew, cmd *exec.Cmd) (shift, error) {
	out, err := cmd.StdoutPipe()
	if err != nil {
		return s, err
	}
	cmd.Stderr, cmd.SysProcAttr = cmd.Stdout, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	w := &worker{cmd: cmd, exited: make(chan struct{}), progress: time.Now()}
	if err := cmd.Start(); err != nil {
		return s, err
	}
	if c.role != "mpi" {
		w.clients = []*os.Process{cmd.Process}
	}
	go func() {
		defer close(w.exited)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			w.hear(c, lines.Text()+"\n")
		}
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	return append(s, w), nil
}

func (w *worker) hear(c *crew, line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var messages, bytes uint64
	var pid int
	if _, err := fmt.Sscanf(line, progressLine, &messages, &bytes); err == nil {
		w.progress = time.Now()
		c.messages.Add(messages)
		c.bytes.Add(bytes)
	} else if _, err := fmt.Sscanf(line, rankLine, &pid); err == nil {
		rank, _ := os.FindProcess(pid) // it cannot fail on Linux
		w.clients = append(w.clients, rank)
	} else {
		w.text.WriteString(line)
	}
}

func (w *worker) lastProgress() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.progress
}

func (w *worker) written() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

func (w *worker) sawWrongData() bool { return strings.Contains(w.written(), wrongData) }

func (w *worker) hasExited() bool {
	select {
	case <-w.exited:
		return true
	default:
		return false
	}
}

func (s shift) any(is func(*worker) bool) bool { return slices.ContainsFunc(s, is) }

func (s shift) clients() (all []*os.Process) {
	for _, w := range s {
		w.mu.Lock()
		all = append(all, w.clients...)
		w.mu.Unlock()
	}
	return all
}

func (s shift) output() (text string) {
	for _, w := range s {
		text += fmt.Sprintf("\npid %d, %v, wrote:\n%s", w.cmd.Process.Pid, w.cmd.Args[1:], w.written())
	}
	return text
}

// watch is the watchdog. Until done, every worker must live and make progress.
func (s shift) watch(done func() bool) error {
	for ; ; time.Sleep(10 * time.Millisecond) {
		switch {
		case s.any((*worker).hasExited):
			return errors.New("a process ended, and none had been killed")
		case s.any(func(w *worker) bool { return time.Since(w.lastProgress()) > rig.Patience }):
			return fmt.Errorf("no progress for %v", rig.Patience)
		case done():
			return nil
		}
	}
}

func (s shift) awaitProgress() error {
	now := time.Now()
	return s.watch(func() bool { return !s.any(func(w *worker) bool { return w.lastProgress().Before(now) }) })
}

// quit has the clients dump their goroutines.
func (s shift) quit() {
	for _, client := range s.clients() {
		_ = client.Signal(syscall.SIGQUIT)
	}
	for _, w := range s {
		select {
		case <-w.exited:
		case <-time.After(rig.Patience / 4):
		}
	}
}

func (s shift) dismiss() {
	for _, w := range s {
		_ = w.cmd.Process.Kill() // hcarun takes its ranks along
	}
	for _, w := range s {
		<-w.exited
	}
	for _, client := range s.clients() {
		_ = client.Release()
	}
}
