//go:build linux

package launch

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
)

func TestLinesStayWhole(t *testing.T) {
	s := newSite(t)
	const script = `for i in $(seq 100); do for j in 1 2 3; do printf %3000s | tr ' ' $PMI_RANK; done; echo; done >&$((PMI_RANK % 2 + 1))`
	var want []string
	for rank := range 3 {
		want = append(want, slices.Repeat([]string{fmt.Sprintf("[%d] %s", rank, strings.Repeat(fmt.Sprint(rank), 9000))}, 100)...)
	}
	s.wantLines(s.run(s.hcarun("-np", "3", "--tag-output", "sh", "-c", script), 0), want...)
}

func TestStreamsStayApartAndLastLinesAreKept(t *testing.T) {
	s := newSite(t)
	var stderr strings.Builder
	cmd := s.hcarun("-np", "2", "--tag-output", "sh", "-c", `printf 'a\n\nb'; printf c >&2`)
	cmd.Stderr = &stderr
	s.wantLines(s.run(cmd, 0), "[0] a", "[0] ", "[0] b", "[1] a", "[1] ", "[1] b")
	s.wantLines(stderr.String(), "[0] c", "[1] c")
}

func TestAnEndlessLineIsNotHeldBack(t *testing.T) {
	s := newSite(t)
	cmd := s.hcarun("-np", "1", "--tag-output", "sh", "-c", `head -c 3000000 /dev/zero; cat`)
	stdin := must(cmd.StdinPipe())
	p := rig.Start(t, cmd)
	p.AwaitOutput("\x00")
	rig.Check(t, stdin.Close())
	if out := s.wantExit(p, 0); out != "[0] "+strings.Repeat("\x00", 3000000) {
		t.Errorf("%d other bytes came", len(out))
	}
}

func TestOnlyRankZeroHasInput(t *testing.T) {
	s := newSite(t)
	cmd := s.hcarun("-np", "3", "--tag-output", "cat")
	cmd.Stdin = strings.NewReader("one\ntwo\n")
	s.wantLines(s.run(cmd, 0), "[0] one", "[0] two")
}

// flood starts a job that writes for ever, and returns the pipe, which has been read once.
func (s site) flood() (*rig.Process, *os.File) {
	r, w, err := os.Pipe()
	rig.Check(s, err)
	defer w.Close()
	s.Cleanup(func() { _ = r.Close() })
	cmd := s.hcarun("-np", "2", "cat", "/dev/zero")
	cmd.Stdout = w
	p := rig.Start(s, cmd)
	must(r.Read(make([]byte, 1)))
	return p, r
}

func TestClosedOutputEndsTheJobQuietly(t *testing.T) {
	s := newSite(t)
	p, pipe := s.flood()
	rig.Check(t, pipe.Close())
	s.wantLines(s.wantExit(p, 128+int(syscall.SIGPIPE)), "")
}

func TestUnreadOutputDoesNotDefySignals(t *testing.T) {
	s := newSite(t)
	p, _ := s.flood()
	rig.Check(t, p.Process.Signal(syscall.SIGTERM))
	s.wantExit(p, 128+int(syscall.SIGTERM))
}

func TestLostOutputIsAFailure(t *testing.T) {
	s := newSite(t)
	full := must(os.OpenFile("/dev/full", os.O_WRONLY, 0))
	defer full.Close()
	cmd := s.hcarun("-np", "1", "echo")
	cmd.Stdout = full
	s.wantWords(s.run(cmd, 1), "no space left")
}

// onTerminal starts hcarun in the foreground of a new terminal.
func (s site) onTerminal(args ...string) (p *rig.Process, keyboard *os.File, await func(words string) string) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		rig.Lacking(s, "no pseudo-terminals here: %v", err)
	}
	s.Cleanup(func() { _ = keyboard.Close() })
	rig.Check(s, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	name := fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)))
	terminal := must(os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0))
	defer terminal.Close()
	cmd := s.hcarun(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	var screen strings.Builder
	return rig.Start(s, cmd), keyboard, func(words string) string {
		s.Helper()
		for !strings.Contains(screen.String(), words) {
			if _, err := io.CopyN(&screen, keyboard, 1); err != nil {
				s.Fatalf("no %q on the screen:\n%s", words, &screen)
			}
		}
		return screen.String()
	}
}

func TestRankZeroAsksAtATerminal(t *testing.T) {
	s := newSite(t)
	p, keyboard, await := s.onTerminal("-np", "2", "sh", "-c", `[ $PMI_RANK = 1 ] || { printf 'name? '; read name; echo "hello $name"; }`)
	await("name? ")
	must(keyboard.WriteString("you\n"))
	await("hello you")
	s.wantExit(p, 0)
}

func TestCtrlCArrivesOnce(t *testing.T) {
	s := newSite(t)
	p, keyboard, await := s.onTerminal("-np", "1", self, asRank, "signals")
	await("ready")
	// With hcarun held back, a second SIGINT could not merge with the terminal's.
	rig.Check(t, p.Process.Signal(syscall.SIGSTOP))
	must(keyboard.WriteString("\x03"))
	await("got interrupt")
	rig.Check(t, p.Process.Signal(syscall.SIGCONT))
	rig.Check(t, p.Process.Signal(syscall.SIGUSR1))
	await("got user")
	rig.Check(t, p.Process.Signal(syscall.SIGTERM))
	if screen := await("got terminated"); strings.Count(screen, "interrupt") != 1 {
		t.Errorf("the screen shows:\n%s", screen)
	}
	s.wantExit(p, 0)
}
