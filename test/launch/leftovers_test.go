//go:build linux

package launch

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/rig"
)

// litter starts descendants that are hard to find or to end, says "ready", and exits with status 7 when its input ends.
const litter = `
{ sleep 1000 &
  (setsid sh -c 'echo up; exec sleep 1000' &)
  sh -c 'trap "" HUP INT QUIT TERM; echo up; while :; do sleep 1000; done' &
  sh -c 'echo up; kill -STOP $$' &
} | head -n 3 >/dev/null
echo ready; read line; exit 7`

// confined returns "hcad exec" as an ordinary user runs it in a container. before comes in front of all that.
func (s site) confined(before []string, args ...string) *exec.Cmd {
	words := slices.Concat([]string{rig.Program(s, "internal/rig/sandbox"), rig.Program(s, "cmd/hcad"), "exec"}, args)
	if os.Geteuid() == 0 {
		rig.NeedTools(s, "setpriv")
		words = slices.Concat(strings.Fields("setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig keep"), words)
		rig.Check(s, os.Chmod(filepath.Dir(s.tmp), 0o755))
		rig.Check(s, os.Chmod(s.tmp, 0o777))
	}
	words = slices.Concat(before, words)
	cmd := s.own(exec.Command(words[0], words[1:]...), "HCAD_CC=false") // it needs no libraries
	cmd.Dir = s.tmp
	return cmd
}

func (s site) wantNothingLeft() {
	s.Helper()
	if processes, files := s.processes(""), must(os.ReadDir(s.tmp)); len(processes) > 0 || len(files) > 0 {
		s.Errorf("left behind: processes %v, files %v", processes, files)
	}
}

func (s site) kill(pid int, sig syscall.Signal) {
	s.Helper()
	rig.Check(s, syscall.Kill(pid, sig))
}

// Each site checks at its end that nothing is left.
func TestExecLeavesNothing(t *testing.T) {
	t.Parallel()
	send := func(sig syscall.Signal) func(site, holder) {
		return func(s site, h holder) { s.kill(h.Cmd.Process.Pid, sig) }
	}
	for name, tt := range map[string]struct {
		end    func(site, holder)
		status int // -1 if hcad is killed
		flags  []string
	}{
		"exit":              {end: func(s site, h holder) { rig.Check(s, h.stdin.Close()) }, status: 7},
		"SIGTERM":           {end: send(syscall.SIGTERM), status: 128 + 15},
		"SIGKILL":           {end: send(syscall.SIGKILL), status: -1},
		"SIGKILL, a socket": {end: send(syscall.SIGKILL), status: -1, flags: []string{"--socket", "named.sock"}},
		"a crash":           {end: send(syscall.SIGABRT), status: 2},
		"group SIGKILL":     {end: func(s site, h holder) { s.kill(-h.Cmd.Process.Pid, syscall.SIGKILL) }, status: -1},
		"group SIGTERM":     {end: func(s site, h holder) { s.kill(-h.Cmd.Process.Pid, syscall.SIGTERM) }, status: 128 + 15},
		"keeper killed":     {end: func(s site, _ holder) { s.kill(s.processes("softhca-keeper")[0], syscall.SIGKILL) }, status: 128 + 9},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			h := s.startLitter(s.confined(nil, append(tt.flags, "sh", "-c", litter)...))
			tt.end(s, h)
			out := s.wantExit(h.Process, tt.status)
			if tt.status > 2 {
				s.wantNothingLeft()
				s.wantWords(out, "ended what the command left running")
			}
		})
	}
}

func (s site) startLitter(cmd *exec.Cmd) holder {
	s.Helper()
	// Unlike the pipe of StdinPipe, this one stays open when the process has ended.
	r, w, err := os.Pipe()
	rig.Check(s, err)
	defer r.Close()
	cmd.Stdin = r
	h := holder{Process: rig.Start(s, cmd), site: s, stdin: w}
	s.Cleanup(func() {
		defer w.Close()
		if !s.Failed() {
			s.awaitNoProcess()
		}
	})
	h.AwaitOutput("ready\n")
	return h
}

func TestExecSurvivesAGroupKilledAtOnce(t *testing.T) {
	s := newSite(t)
	s.run(s.confined(nil, "sh", "-c", "setsid sleep 1000 & kill -KILL 0"), -1)
}

func TestExecCleansUpWithNoReader(t *testing.T) {
	s := newSite(t)
	r, w, err := os.Pipe()
	rig.Check(t, err)
	defer w.Close()
	rig.Check(t, r.Close())
	cmd := s.confined(nil, "sh", "-c", "sleep 1000 & exec yes")
	cmd.Stdout, cmd.Stderr = w, w
	s.run(cmd, 128+int(syscall.SIGPIPE))
	s.wantNothingLeft()
}

func TestExecAsPID1(t *testing.T) {
	rig.NeedRoot(t, "it makes a PID namespace")
	rig.NeedTools(t, "unshare")
	s := newSite(t)
	h := s.startLitter(s.confined(strings.Fields("unshare --pid --fork --mount-proc --kill-child"), "sh", "-c", litter))
	s.kill(child.Survey()[h.Cmd.Process.Pid][0].PID, syscall.SIGTERM)
	s.wantExit(h.Process, 128+15)
	s.wantNothingLeft()
}

func TestExecSparesTheChildrenOfItsShell(t *testing.T) {
	s := newSite(t)
	const script = `sleep 1001 >/dev/null 2>&1 & exec "$0" exec -- sh -c 'sleep 1000 & kill -KILL $PPID; wait'`
	s.run(s.own(exec.Command("sh", "-c", script, rig.Program(t, "cmd/hcad")), "HCAD_CC=false"), 128+9)
	rig.Eventually(t, "the shell's child", func() bool { return len(s.processes("sleep\x001001")) == 1 })
	s.kill(s.processes("sleep\x001001")[0], syscall.SIGKILL)
}

func TestExecPassesDescriptorsAndNoneOfItsOwn(t *testing.T) {
	s := newSite(t)
	var lists []string
	for _, cmd := range []*exec.Cmd{s.own(exec.Command("ls", "/proc/self/fd")), s.confined(nil, "ls", "/proc/self/fd")} {
		cmd.ExtraFiles = []*os.File{os.Stdin, nil, os.Stdin}
		lists = append(lists, s.run(cmd, 0))
	}
	if lists[0] != lists[1] {
		t.Errorf("the command has descriptors %q, want %q", lists[1], lists[0])
	}
}

func TestRanksUnderALauncherLeaveNothing(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(site, holder){
		"the rank ends": func(s site, h holder) { rig.Check(s, h.stdin.Close()) },
		"the daemon is killed": func(s site, _ holder) {
			s.kill(-must(syscall.Getpgid(s.processes(child.SharedDaemon)[0])), syscall.SIGKILL)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			cmd := s.confined(nil, "sh", "-c", litter)
			cmd.Env = append(cmd.Env, "PMI_RANK=0")
			end(s, s.startLitter(cmd))
		})
	}
}

func TestHcarunCleansUpAfterItsKeeper(t *testing.T) {
	t.Parallel()
	for sig, status := range map[syscall.Signal]int{syscall.SIGKILL: 128 + 9, syscall.SIGABRT: 2} {
		t.Run(sig.String(), func(t *testing.T) {
			s := newSite(t)
			h := s.startLitter(s.hcarun("-np", "1", "sh", "-c", litter))
			s.kill(child.Survey()[h.Cmd.Process.Pid][0].PID, sig)
			s.wantExit(h.Process, status)
			s.wantNothingLeft()
		})
	}
}

func TestADaemonRemovesTheDirectoriesOfDeadOnesOnly(t *testing.T) {
	s := site{t, t.TempDir()}
	t.Setenv("TMPDIR", s.tmp)
	live, err := hca.Start(nil)
	rig.Check(t, err)
	h := s.startLitter(s.own(exec.Command(rig.Program(t, "cmd/hcad"), "exec", "sh", "-c", "echo ready; read line"), "HCAD_CC=false"))
	s.kill(h.Cmd.Process.Pid, syscall.SIGSTOP)
	rig.Eventually(t, "its stop", func() bool { return isStopped(h.Cmd.Process.Pid) })
	s.kill(s.processes("softhca-keeper")[0], syscall.SIGKILL)
	s.kill(h.Cmd.Process.Pid, syscall.SIGKILL)
	h.AwaitExit()
	if left := must(os.ReadDir(s.tmp)); len(left) != 2 {
		t.Fatalf("there are %v; want a live daemon's directory and a dead one's", left)
	}
	rig.Check(t, must(hca.Start(nil)).Close())
	must(os.Stat(live.Socket()))
	rig.Check(t, live.Close())
	s.awaitNoProcess()
	s.wantNothingLeft()
}

func isStopped(pid int) bool {
	return !slices.ContainsFunc(must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))), func(path string) bool {
		return !strings.Contains(string(must(os.ReadFile(path))), "State:\tT")
	})
}
