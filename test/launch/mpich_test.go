//go:build linux

package launch

import (
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

// MPICH's programs listen on every interface, so they run only on machines of the test's own.

// hydra returns mpiexec on the first machine, with ranks dealt out to all in turn.
func (s site) hydra(machines []rig.Machine, ranks int, args ...string) *exec.Cmd {
	cmd := s.own(rig.Hydra(s, machines, ranks, append([]string{rig.Program(s, "cmd/hcad"), "exec"}, args...)...))
	must(cmd.StdinPipe()) // stays open, as a terminal would
	return cmd
}

func TestHydraOnOneMachine(t *testing.T) {
	s := newSite(t)
	a, _ := rig.Network(t, 1500)
	if sockets := s.daemonsMet(s.run(s.hydra([]rig.Machine{a}, 4, "--", self, asRank, "meet"), 0), 4); distinct(sockets) != 1 {
		t.Errorf("the sockets are %q", sockets)
	}
	s.run(s.hydra([]rig.Machine{a}, 3, self, asRank, "fail", "abort"), 7)
}

func TestHydraAcrossMachines(t *testing.T) {
	s := newSite(t)
	a, b := rig.Network(t, 1500)
	job := func(role ...string) *exec.Cmd {
		return s.hydra([]rig.Machine{a, b}, 4, append([]string{"--listen", a.IPv4.String() + "/24", "--", self, asRank}, role...)...)
	}
	long := rig.Start(t, job("signals"))
	s.awaitCount(long, "ready", 4)

	// This job shares the other's daemons, and must end before they do.
	sockets := s.daemonsMet(s.run(job("meet"), 0), 4)
	if sockets[0] == sockets[1] || !slices.Equal(sockets[:2], sockets[2:]) {
		t.Errorf("the sockets are %q", sockets)
	}
	for i, m := range []rig.Machine{a, b} {
		s.wantWords(rig.Run(t, exec.Command(rig.Program(t, "cmd/hcactl"), "devices", "--socket", sockets[i])), m.IPv4.String())
	}

	rig.Check(t, long.Process.Signal(syscall.SIGUSR1))
	s.awaitCount(long, "got user", 4)
	rig.Check(t, syscall.Kill(s.processes(self)[0], syscall.SIGKILL))
	if long.AwaitExit() == 0 {
		t.Error("the job succeeded without a rank")
	}
}

func TestMPICHProgramsRunUnderHcarun(t *testing.T) {
	s, program := newSite(t), filepath.Join(t.TempDir(), "sum")
	rig.NeedTools(t, "mpicc.mpich")
	a, _ := rig.Network(t, 1500)
	rig.Run(t, exec.Command("mpicc.mpich", "-o", program, "testdata/sum.c"))
	job := func(args ...string) *exec.Cmd {
		return s.own(a.Command(rig.Program(t, "cmd/hcarun"), append([]string{"-np", "3", program}, args...)...), "UCX_TLS=self,sm", "UCX_LOG_LEVEL=error")
	}
	s.wantLines(s.run(job(), 0), "sum 3", "sum 3", "sum 3")
	s.wantWords(s.run(job("abort"), 7), "hcarun: rank 1 ")
}
