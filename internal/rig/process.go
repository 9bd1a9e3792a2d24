//go:build linux

package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

// Process is a running child, which is killed when its test ends.
type Process struct {
	*exec.Cmd
	t      testing.TB
	exited chan struct{}
	output Output
}

// Start starts a command. What it writes is kept, unless cmd says where that goes, and is logged if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig, cmd.WaitDelay = syscall.SIGKILL, time.Second
	Check(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-p.exited; t.Failed() && p.Written() != "" {
			t.Logf("%v wrote:\n%s", cmd, p.Written())
		}
	})
	return p
}

// Written returns the output so far.
func (p *Process) Written() string { return p.output.String() }

// MetricsAddress waits until an hcad serves metrics, and returns where.
func (p *Process) MetricsAddress() string {
	p.t.Helper()
	p.AwaitOutput("serving metrics")
	return regexp.MustCompile(`serving metrics" address=(\S+)`).FindStringSubmatch(p.Written())[1]
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// AwaitOutput waits until the process has written some words.
func (p *Process) AwaitOutput(words string) {
	p.t.Helper()
	Eventually(p.t, words, func() bool { return p.Exited() || strings.Contains(p.Written(), words) })
	if !strings.Contains(p.Written(), words) {
		p.t.Fatalf("%v ended without writing %q", p.Cmd, words)
	}
}

// AwaitExit returns the exit status, or -1 after a signal.
func (p *Process) AwaitExit() int {
	p.t.Helper()
	Eventually(p.t, "the end of "+p.String(), p.Exited)
	return p.ProcessState.ExitCode()
}

// Daemon is a running hcad. Its socket is a file, so clients on any Machine reach it.
type Daemon struct {
	*Process
	Socket string
}

// StartDaemon starts hcad on a machine, and waits until it is ready.
func StartDaemon(t testing.TB, on Machine, flags ...string) *Daemon {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "hcad.sock")
	d := &Daemon{Start(t, on.Command(Program(t, "cmd/hcad"), append(flags, "--socket", socket)...)), socket}
	d.AwaitOutput("msg=ready")
	return d
}

// Config returns what verbs.Open needs to find the daemon.
func (d *Daemon) Config() *verbs.Config { return &verbs.Config{Socket: d.Socket} }

// Client returns a command for one of the project's programs that uses the daemon.
func (d *Daemon) Client(program string, args ...string) *exec.Cmd {
	d.t.Helper()
	cmd := exec.Command(Program(d.t, program), args...)
	cmd.Env = append(os.Environ(), ctl.SocketVariable+"="+d.Socket)
	return cmd
}

// Counts returns those of the first port.
func (d *Daemon) Counts() ctl.PortCounts {
	d.t.Helper()
	counts, err := ctl.Count(d.t.Context(), d.Socket)
	Check(d.t, err)
	return counts.Ports[0]
}
