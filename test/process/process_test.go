//go:build linux

package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

// process is a child that a test talks to, line by line.
type process struct {
	*rig.Process
	t              *testing.T
	pid            int
	stdin          *os.File
	stdout, stderr output
}

// output keeps all that a child has written, so that the child never blocks.
type output struct {
	rig.Output
	read int
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t}
	if cmd.Stdin == nil {
		r, w, err := os.Pipe()
		check(t, err)
		defer func() { _ = r.Close() }()
		t.Cleanup(func() { _ = w.Close() })
		cmd.Stdin, p.stdin = r, w
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.Stdout = &p.stdout
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	// In a session of its own it behaves alike with and without a terminal, but SIGTSTP does not stop it.
	cmd.SysProcAttr.Setsid = !cmd.SysProcAttr.Setpgid
	t.Cleanup(func() {
		if text := p.stderr.String(); t.Failed() && text != "" {
			t.Logf("%s (pid %d) wrote:\n%s", filepath.Base(cmd.Path), p.pid, text)
		}
	})
	p.Process = rig.Start(t, cmd)
	p.pid = cmd.Process.Pid
	return p
}

// run runs a command to its end, and checks its status.
func run(t *testing.T, cmd *exec.Cmd, status int) (stdout, stderr string) {
	t.Helper()
	p := start(t, cmd)
	p.wantExit(status)
	return p.stdout.String(), p.stderr.String()
}

func (p *process) say(words ...any) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.stdin, words...)
	check(p.t, err)
}

// line returns the next line of one of p's outputs.
func (p *process) line(o *output) (line string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprint("a line from pid ", p.pid), func() (found bool) {
		exited := p.Exited()
		line, _, found = strings.Cut(o.String()[o.read:], "\n")
		if !found && exited {
			p.t.Fatalf("pid %d ended early: %v", p.pid, p.ProcessState)
		}
		return found
	})
	o.read += len(line) + 1
	return line
}

// expect returns the rest of the next line of stdout, which must start with prefix.
func (p *process) expect(prefix string) string {
	p.t.Helper()
	line := p.line(&p.stdout)
	rest, ok := strings.CutPrefix(line, prefix)
	if !ok {
		p.t.Fatalf("pid %d said %q; want %q", p.pid, line, prefix)
	}
	return rest
}

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	check(p.t, p.Cmd.Process.Signal(s))
}

func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	p.awaitStop()
}

func (p *process) awaitStop() {
	p.t.Helper()
	eventually(p.t, fmt.Sprint("the stop of pid ", p.pid), func() bool { return p.allThreadsIn("T") })
}

func (p *process) kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	p.AwaitExit()
}

func (p *process) wantExit(status int) {
	p.t.Helper()
	if p.AwaitExit() != status {
		p.t.Fatalf("%q: %v; want status %d", p.Args, p.ProcessState, status)
	}
}

// status returns the first word of a field in /proc, for each of p's threads.
func (p *process) status(field string) (values []string) {
	p.t.Helper()
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.pid))
	for _, file := range files {
		text, _ := os.ReadFile(file) // a thread may just have ended
		if _, rest, found := strings.Cut(string(text), "\n"+field+":"); found {
			values = append(values, strings.Fields(rest)[0])
		}
	}
	if len(values) == 0 {
		p.t.Fatalf("pid %d is gone, or has no %s", p.pid, field)
	}
	return values
}

func (p *process) allThreadsIn(state string) bool {
	p.t.Helper()
	return strings.Trim(strings.Join(p.status("State"), ""), state) == ""
}

// daemon is a running hcad.
type daemon struct {
	*process
	socket string
}

func startDaemon(t *testing.T, flags ...string) *daemon {
	t.Helper()
	return startDaemonAt(t, filepath.Join(t.TempDir(), "hcad.sock"), flags...)
}

func startDaemonAt(t *testing.T, socket string, flags ...string) *daemon {
	t.Helper()
	return awaitReady(t, program("hcad", append(flags, "--socket", socket)...), socket)
}

// awaitReady starts an hcad that should come to listen at socket.
func awaitReady(t *testing.T, cmd *exec.Cmd, socket string) *daemon {
	t.Helper()
	p := start(t, cmd)
	if line := p.line(&p.stderr); !strings.Contains(line, "msg=ready") || !strings.Contains(line, socket) {
		t.Fatalf("hcad said %q; want it ready at %s", line, socket)
	}
	return &daemon{p, socket}
}

func (d *daemon) env() string { return "HCAD_SOCKET=" + d.socket }
