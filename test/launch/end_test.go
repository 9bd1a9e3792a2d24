//go:build linux

package launch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestAFailedRankEndsTheJobByName(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		how    string
		status int
		words  string
	}{
		{"exit", 3, "exited with status 3"},
		{"kill", 137, "was killed by SIGKILL"},
		{"abort", 7, "aborted the job with code 7"},
		{"abort and exit", 7, "aborted the job with code 7"},
		{"no finalize", 1, "exited without finalizing"},
		{"no init", 1, "exited while other ranks wait for it"},
	} {
		t.Run(tt.how, func(t *testing.T) {
			s := newSite(t)
			name, rest, _ := strings.Cut(s.run(s.hcarun("-np", "3", self, asRank, "fail", tt.how), tt.status), "\n")
			if !strings.HasPrefix(rest, "hcarun: "+name+" "+tt.words) || strings.Count(rest, "\n") != 1 {
				t.Errorf("of %s it says %q", name, rest)
			}
		})
	}
}

func TestBystandersAreNotBlamed(t *testing.T) {
	s := newSite(t)
	for how, status := range map[string]int{"exit": 3, "kill": 137, "abort and exit": 7, "no finalize": 1} {
		for range 5 {
			cmd := s.hcarun("-np", "4", self, asRank, "bystanders", how, "socket")
			cmd.Dir = t.TempDir()
			s.wantWords(s.run(cmd, status), "hcarun: rank 3 ")
		}
	}
}

// A launcher that runs late finds all ranks dead at once.
func TestTheOrderOfFailuresSurvivesADelay(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	rig.Check(t, syscall.Mkfifo(filepath.Join(dir, "0"), 0o600))
	rig.Check(t, syscall.Mkfifo(filepath.Join(dir, "1"), 0o600))
	cmd := s.hcarun("-np", "2", "sh", "-c", `echo ready; read line <$PMI_RANK; exit $((PMI_RANK + 4))`)
	cmd.Dir = dir
	p := rig.Start(t, cmd)
	s.awaitCount(p, "ready", 2)
	keeper, ranks := s.keeper(p), s.processes("sh")
	rig.Check(t, syscall.Kill(keeper, syscall.SIGSTOP))
	for i, fifo := range []string{"1", "0"} {
		rig.Check(t, os.WriteFile(filepath.Join(dir, fifo), nil, 0))
		rig.Eventually(t, "a rank's end", func() bool { return zombies(ranks) > i })
	}
	rig.Check(t, syscall.Kill(keeper, syscall.SIGCONT))
	s.wantWords(s.wantExit(p, 5), "hcarun: rank 1 ")
}

func zombies(pids []int) (n int) {
	for _, pid := range pids {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err != nil || strings.Contains(string(stat), ") Z ") {
			n++
		}
	}
	return n
}

// keeper returns the second of hcarun's processes.
func (s site) keeper(p *rig.Process) int {
	return slices.DeleteFunc(s.processes(p.Path), func(pid int) bool { return pid == p.Process.Pid })[0]
}

func TestADeadlockIsReported(t *testing.T) {
	s := newSite(t)
	out := s.run(s.hcarun("-np", "2", self, asRank, "deadlock"), 1)
	s.wantWords(out, "hcarun: deadlock", "\n  rank 0 waits for rank 1 in Send at main.go:7: \\x1b[2J\n", "0 -> 1 -> 0")
}

func TestSignalsArePassedOn(t *testing.T) {
	s := newSite(t)
	p := rig.Start(t, s.hcarun("-np", "3", self, asRank, "signals"))
	s.awaitCount(p, "ready", 3)
	for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGINT, syscall.SIGTERM} {
		rig.Check(t, p.Process.Signal(sig))
		s.awaitCount(p, sig.String(), 3)
	}
	s.wantExit(p, 0)
}

func TestAskingForPendingCallsKillsNobody(t *testing.T) {
	s := newSite(t)
	const script = `[ $PMI_RANK = 0 ] && echo ready && exec sleep 1000; "$@"; exit`
	p := rig.Start(t, s.hcarun("-np", "2", "sh", "-c", script, "sh", self, asRank, "signals"))
	s.awaitCount(p, "ready", 2)
	rig.Check(t, p.Process.Signal(syscall.SIGUSR1))
	p.AwaitOutput("got user")
	rig.Check(t, p.Process.Signal(syscall.SIGTERM))
	if out := s.wantExit(p, 128+int(syscall.SIGTERM)); strings.Contains(out, "hcarun") {
		t.Errorf("it says %q", out)
	}
}

func TestASecondInterruptKills(t *testing.T) {
	s := newSite(t)
	p := rig.Start(t, s.hcarun("-np", "2", self, asRank, "signals"))
	s.awaitCount(p, "ready", 2)
	rig.Check(t, p.Process.Signal(syscall.SIGINT))
	s.awaitCount(p, "interrupt", 2)
	rig.Check(t, p.Process.Signal(syscall.SIGINT))
	s.wantExit(p, 128+int(syscall.SIGINT))
}

func TestNoProcessIsLeft(t *testing.T) {
	t.Parallel()
	rig.NeedTools(t, "setsid")
	// Each rank has an orphan in a session of its own, and a child. All ignore SIGTERM.
	const script = `trap '' TERM; (setsid sleep 1000 &); sleep 1000 & echo ready; read status; exit ${status:-0}`
	for name, end := range map[string]func(s site, p *rig.Process, stdin io.Writer){
		"success":       func(s site, p *rig.Process, stdin io.Writer) { must(fmt.Fprintln(stdin, 0)); s.wantExit(p, 0) },
		"failure":       func(s site, p *rig.Process, stdin io.Writer) { must(fmt.Fprintln(stdin, 9)); s.wantExit(p, 9) },
		"hcarun killed": func(s site, p *rig.Process, _ io.Writer) { check(p.Process.Kill()); s.awaitNoProcess() },
		"group killed": func(s site, p *rig.Process, _ io.Writer) {
			check(syscall.Kill(-p.Process.Pid, syscall.SIGKILL))
			s.awaitNoProcess()
		},
		"keeper killed": func(s site, p *rig.Process, _ io.Writer) {
			check(syscall.Kill(s.keeper(p), syscall.SIGKILL))
			s.wantExit(p, 137)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			cmd := s.hcarun("-np", "2", "sh", "-c", script)
			stdin := must(cmd.StdinPipe())
			p := rig.Start(t, cmd)
			s.awaitCount(p, "ready", 2)
			rig.Eventually(t, "the keeper to leave the group", func() bool { return must(syscall.Getpgid(s.keeper(p))) != p.Process.Pid })
			if end(s, p, stdin); len(s.processes("sleep")) > 0 {
				t.Error("a process has outlived hcarun")
			}
		})
	}
}
