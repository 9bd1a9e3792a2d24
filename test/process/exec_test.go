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

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
)

// hcadExec returns an "hcad exec" that must have cleaned up by the end of the test.
func hcadExec(t *testing.T, args ...string) *exec.Cmd {
	tmp := t.TempDir()
	t.Cleanup(func() { wantEmpty(t, tmp) })
	return withEnv(program("hcad", append([]string{"exec"}, args...)...), "TMPDIR="+tmp)
}

func TestExecStatus(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	plain := filepath.Join(dir, "plain")
	check(t, os.WriteFile(plain, nil, 0o600))
	for _, tt := range []struct {
		name   string
		args   []string
		status int
		words  string // on stderr, which is otherwise silent
	}{
		{"success", []string{"true"}, 0, ""},
		{"failure", []string{"--", "sh", "-c", "exit 3"}, 3, ""},
		{"signal", []string{"sh", "-c", "kill -KILL $$"}, 128 + 9, ""},
		{"not in PATH", []string{"softhca-no-such-command"}, 127, "softhca-no-such-command"},
		{"no such file", []string{filepath.Join(dir, "absent")}, 127, "absent"},
		{"not executable", []string{plain}, 126, "permission denied"},
		{"directory", []string{dir}, 126, dir},
	} {
		t.Run(tt.name, func(t *testing.T) {
			stdout, stderr := run(t, hcadExec(t, tt.args...), tt.status)
			wantWords(t, stderr, tt.words)
			if stdout != "" || tt.words == "" && stderr != "" {
				t.Errorf("it printed %q and %q", stdout, stderr)
			}
		})
	}
}

func TestExecPassesStreamsAndArguments(t *testing.T) {
	t.Parallel()
	cmd := hcadExec(t, "--direct=false", "--", "sh", "-c", `cat; echo "$@" >&2`, "sh", "--help", "--socket", "--", "x")
	cmd.Stdin = strings.NewReader("through")
	if stdout, stderr := run(t, cmd, 0); stdout != "through" || stderr != "--help --socket -- x\n" {
		t.Errorf("it printed %q and %q", stdout, stderr)
	}
}

func TestExecSocket(t *testing.T) {
	t.Parallel()
	outer, dir := startDaemon(t), t.TempDir()
	named := filepath.Join(dir, "named.sock")
	for _, flags := range [][]string{nil, {"--socket", named}} {
		p := start(t, withEnv(hcadExec(t, append(flags, "sh", "-c", `echo "$HCAD_SOCKET"; cat`)...), outer.env()))
		socket := p.expect("")
		if socket == outer.socket || (socket == named) != (flags != nil) {
			t.Errorf("with flags %q the socket is %s", flags, socket)
		}
		(&daemon{p, socket}).wantServing()
		check(t, p.stdin.Close())
		p.wantExit(0)
	}
	wantEmpty(t, dir)
}

func TestExecTakesTheDaemonsFlags(t *testing.T) {
	t.Parallel()
	for _, direct := range []bool{true, false} {
		lane := fmt.Sprint("direct=", direct)
		_, stderr := run(t, hcadExec(t, "--log-level=debug", "--"+lane, program("devices").Path), 0)
		wantWords(t, stderr, "level=DEBUG", lane)
	}
}

func TestExecExplainsFailures(t *testing.T) {
	t.Parallel()
	stdout, stderr := run(t, withEnv(hcadExec(t, self), roleVariable+"=bad key"), 0)
	wantWords(t, stdout, verbs.StatusRemAccessErr.Error())
	wantWords(t, stderr, "level=WARN", "lkey")
}

func TestExecPassesSignalsOn(t *testing.T) {
	t.Parallel()
	p := start(t, withEnv(hcadExec(t, self), roleVariable+"=signals"))
	p.expect("ready")
	for _, sig := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTERM} {
		p.signal(sig)
		p.expect(sig.String())
	}
	p.wantExit(42)
}

func TestExecDeliversCtrlCOnce(t *testing.T) {
	t.Parallel()
	keyboard, terminal := openTerminal(t)
	cmd := withEnv(hcadExec(t, self), roleVariable+"=signals")
	cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setctty: true}
	p := start(t, cmd)
	p.expect("ready")
	// With hcad held back, a second SIGINT could not merge with the terminal's.
	p.stop()
	check(t, errorOf(keyboard.WriteString("\x03")))
	p.expect(syscall.SIGINT.String())
	p.signal(syscall.SIGCONT)
	p.signal(syscall.SIGUSR1)
	p.expect(syscall.SIGUSR1.String())
	// Those that a process sends are passed on, in the foreground too.
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM} {
		p.signal(sig)
		p.expect(sig.String())
	}
	p.wantExit(42)
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		lacking(t, "no pseudo-terminals here: %v", err)
	}
	t.Cleanup(func() { _ = keyboard.Close() })
	check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	check(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	return keyboard, terminal
}

func TestExecUnderJobControl(t *testing.T) {
	t.Parallel()
	keyboard, terminal := openTerminal(t)
	job := hcadExec(t, "sh", "-c", `echo ready; read line; echo "read $line"; exit 5`)
	shell := exec.Command("bash", append([]string{"--norc", "-ic", `"$@"; echo "stopped $?"; fg >/dev/null; echo "ended $?"`, "bash"}, job.Args...)...)
	shell.Env, shell.Stdin, shell.Stderr, shell.SysProcAttr = job.Env, terminal, terminal, &syscall.SysProcAttr{Setctty: true}
	p := start(t, shell)
	p.expect("ready")
	check(t, errorOf(keyboard.WriteString("\x1a")))
	p.expect(fmt.Sprint("stopped ", 128+int(syscall.SIGTSTP)))
	check(t, errorOf(keyboard.WriteString("typed\n")))
	p.expect("read typed")
	p.expect("ended 5")
}

func TestExecCleansUpAfterEverySignal(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			p := start(t, hcadExec(t, "sh", "-c", "ulimit -c 0; sleep 1000 & echo $!; exec cat"))
			background := p.expect("")
			p.say("ready")
			p.expect("ready")
			p.signal(sig)
			p.wantExit(128 + int(sig))
			if _, err := os.Stat("/proc/" + background); err == nil {
				t.Error("the command's child is still there")
			}
		})
	}
}
