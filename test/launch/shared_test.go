//go:build linux

package launch

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
)

// rank returns "hcad exec" as some launcher would start it.
func (s site) rank(args ...string) *exec.Cmd {
	return s.own(exec.Command(rig.Program(s, "cmd/hcad"), append([]string{"exec"}, args...)...), "PMI_RANK=0")
}

var hold = []string{"--", self, asRank, "hold"}

// holder is a process in the role "hold".
type holder struct {
	*rig.Process
	site   site
	stdin  io.Closer
	socket string
}

func (s site) startHolder(cmd *exec.Cmd) holder {
	s.Helper()
	h := holder{site: s, stdin: must(cmd.StdinPipe())}
	h.Process = rig.Start(s, cmd)
	h.AwaitOutput(" ready\n")
	before, _, _ := strings.Cut(h.Written(), " ready\n")
	h.socket = before[strings.LastIndexByte(before, '\n')+1:]
	return h
}

func (h holder) finish() {
	h.site.Helper()
	rig.Check(h.site, h.stdin.Close())
	h.site.wantExit(h.Process, 0)
}

func (s site) hold(flags ...string) holder {
	s.Helper()
	return s.startHolder(s.rank(slices.Concat(flags, hold)...))
}

func TestRanksThatStartTogetherShareADaemon(t *testing.T) {
	s := newSite(t)
	for _, flags := range [][]string{nil, {"--listen", udp.RandomLoopback().String()}} {
		args := slices.Concat([]string{"-np", "16", rig.Program(t, "cmd/hcad"), "exec"}, flags, []string{self, asRank, "meet"})
		if sockets := s.daemonsMet(s.run(s.hcarun(args...), 0), 16); distinct(sockets) != 1 || !strings.Contains(sockets[0], "-ranks-") {
			t.Errorf("the sockets are %q", sockets)
		}
	}
}

func TestRanksComeAsTheDaemonGoes(t *testing.T) {
	s := newSite(t)
	const script = `for i in $(seq 10); do "$0" exec --listen $1 -- "$2" as-rank hold </dev/null || exit; done`
	s.run(s.hcarun("-np", "3", "sh", "-c", script, rig.Program(t, "cmd/hcad"), udp.RandomLoopback().String(), self), 0)
}

func TestTheDaemonOutlivesItsFirstRankAndNotItsLast(t *testing.T) {
	s := newSite(t)
	r, w, err := os.Pipe()
	rig.Check(t, err)
	defer r.Close()
	cmd := s.rank(hold...)
	cmd.Stderr, cmd.ExtraFiles = w, []*os.File{w, nil, nil, nil, w}
	first, second, third := s.startHolder(cmd), s.hold(), s.hold()
	if daemons := s.processes(child.SharedDaemon); len(daemons) != 1 || first.socket != second.socket {
		t.Errorf("the daemons are %v, at %s and %s", daemons, first.socket, second.socket)
	}
	if mode := must(os.Stat(filepath.Dir(first.socket))).Mode(); mode.Perm() != 0o700 {
		t.Errorf("the directory has mode %v", mode)
	}

	rig.Check(t, w.Close())
	rig.Check(t, syscall.Kill(-first.Cmd.Process.Pid, syscall.SIGKILL))
	rig.Check(t, r.SetReadDeadline(time.Now().Add(rig.Patience)))
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("the daemon holds a descriptor of its first rank: %v", err)
	}
	second.finish()
	rig.Check(t, third.Cmd.Process.Kill())
}

func TestTheCommandGetsDescriptorsAndSignals(t *testing.T) {
	s := newSite(t)
	file := must(os.Create(filepath.Join(t.TempDir(), "file")))
	defer file.Close()
	cmd := s.rank("sh", "-c", `echo three >&3; echo seven >&7; exec "$@"`, "sh", self, asRank, "signals")
	cmd.ExtraFiles = []*os.File{file, nil, nil, nil, file}
	p := rig.Start(t, cmd)
	p.AwaitOutput("ready")
	s.wantLines(string(must(os.ReadFile(file.Name()))), "three", "seven")
	for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGTERM} {
		rig.Check(t, p.Process.Signal(sig))
		s.awaitCount(p, sig.String(), 1)
	}
	s.wantExit(p, 0)
	s.wantWords(s.run(s.rank("softhca-no-such-command"), 127), "softhca-no-such-command")
}

func TestJobsAtOneAddressShare(t *testing.T) {
	s, address := newSite(t), udp.RandomLoopback().String()
	job := func() holder {
		return s.startHolder(s.hcarun(slices.Concat([]string{"-np", "1", rig.Program(t, "cmd/hcad"), "exec", "--log-level=debug", "--listen", address}, hold)...))
	}
	first, second := job(), job()
	if first.socket != second.socket {
		t.Errorf("the sockets are %s and %s", first.socket, second.socket)
	}
	s.wantWords(s.run(s.rank("--listen", address, "--mtu", "1024", "true"), 1), "--log-level=debug --listen "+address, "give the same flags")
	first.finish()
	second.finish()
	s.wantWords(first.Written(), "level=DEBUG")
	s.wantWords(second.Written(), "level=DEBUG")
}

func TestOtherFlagsWithNoAddressGetAnotherDaemon(t *testing.T) {
	s := newSite(t)
	first, second := s.hold(), s.hold("--mtu", "1024")
	if first.socket == second.socket {
		t.Error("they share")
	}
	first.finish()
	second.finish()
}

func TestAKilledDaemonIsReplaced(t *testing.T) {
	s := newSite(t)
	first := s.hold()
	daemon := s.processes(child.SharedDaemon)
	rig.Check(t, syscall.Kill(daemon[0], syscall.SIGKILL))
	rig.Eventually(t, "its end", func() bool { return zombies(daemon) == 1 })
	s.hold().finish()
	rig.Check(t, first.Cmd.Process.Kill())
}

func TestADirectoryThatOthersCanEnterIsRefused(t *testing.T) {
	s := newSite(t)
	dir := filepath.Dir(strings.TrimSpace(s.run(s.rank("printenv", "HCAD_SOCKET"), 0)))
	s.awaitNoProcess()
	rig.Check(t, os.Mkdir(dir, 0o700))
	rig.Check(t, os.Chmod(dir, 0o777))
	s.wantWords(s.run(s.rank("true"), 1), dir, "TMPDIR")
	rig.Check(t, os.Remove(dir))
}

func TestEveryRankHearsWhyTheDaemonCannotStart(t *testing.T) {
	s := newSite(t)
	var ranks []*rig.Process
	for range 4 {
		ranks = append(ranks, rig.Start(t, s.rank("--listen", "nosuchlink0", "true")))
	}
	alone := rig.Start(t, s.own(s.rank("--listen", "nosuchlink0", "true"), "PMI_RANK="))
	for status := alone.AwaitExit(); len(ranks) > 0; ranks = ranks[1:] {
		s.wantWords(s.wantExit(ranks[0], status), "nosuchlink0", alone.Written())
	}
}
