//go:build linux

package jobs

import (
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
)

// cluster is a job under Hydra. Its launcher and even ranks are on the near machine, and its odd ranks on the far one.
type cluster struct {
	*rig.Process
	t         *testing.T
	near, far rig.Machine
	cmd       *exec.Cmd
	stdin     io.Writer
}

// librariesBuilt keeps the "hcad exec" of every rank of every test from building the C libraries at once.
var librariesBuilt sync.Once

// newCluster's command may begin with flags for the daemons.
func newCluster(t *testing.T, ranks int, command []string, env ...string) *cluster {
	hcad := rig.Program(t, "cmd/hcad")
	librariesBuilt.Do(func() { _ = exec.Command(hcad, "env").Run() }) // these jobs can do without them
	c := &cluster{t: t}
	c.near, c.far = rig.Network(t, 1500)
	command = append([]string{hcad, "exec", "--listen", c.near.IPv4.String() + "/24"}, command...)
	c.cmd = isolated(t, rig.Hydra(t, []rig.Machine{c.near, c.far}, ranks, command...), env...)
	var err error
	c.stdin, err = c.cmd.StdinPipe()
	rig.Check(t, err)
	t.Cleanup(func() {
		for _, m := range []rig.Machine{c.near, c.far} {
			rig.Eventually(t, "the machine's processes to end", func() bool { return c.signal(m, syscall.SIGKILL) == 0 })
		}
	})
	return c
}

func startCluster(t *testing.T, ranks int, command []string, env ...string) *cluster {
	c := newCluster(t, ranks, command, env...)
	c.Process = rig.Start(t, c.cmd)
	awaitReady(c.Process, ranks)
	return c
}

// signal signals all processes of a machine, and returns how many there were.
func (c *cluster) signal(m rig.Machine, s syscall.Signal) int {
	pids := strings.Fields(rig.Run(c.t, exec.Command("ip", "netns", "pids", m.Namespace)))
	for _, text := range pids {
		pid, err := strconv.Atoi(text)
		rig.Check(c.t, err)
		_ = syscall.Kill(pid, s) // it may have ended
	}
	return len(pids)
}

func (c *cluster) cue() {
	_, err := c.stdin.Write([]byte("\n"))
	rig.Check(c.t, err)
}

// An outage silences the far machine, and returns what undoes that.
type outage func(*cluster) (undo func())

func stopped(c *cluster) func() {
	c.signal(c.far, syscall.SIGSTOP)
	return func() { c.signal(c.far, syscall.SIGCONT) }
}

func cutOff(c *cluster) func() {
	c.far.Firewall(c.t, "input", "iifname "+rig.Interface+" drop")
	c.near.Firewall(c.t, "input", "iifname "+rig.Interface+" drop")
	return func() {
		c.far.Firewall(c.t, "input")
		c.near.Firewall(c.t, "input")
	}
}

// together runs subtests that mostly wait all at once, however few cores there are.
func together[T any](t *testing.T, cases map[string]T, test func(t *testing.T, name string, c T)) {
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(t, name, c) }) })
	}
	all.Wait()
}

func TestASignalPrintsPendingCalls(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 4, role("recv"))
	want := []string{
		"waits for rank 1 in Recv at roles_test.go:", "waits for rank 3 in Recv at roles_test.go:",
		"rank 1 on " + c.far.Namespace + " is not blocked in a call", "rank 3 on " + c.far.Namespace + " is not blocked in a call",
	}
	// A rank may not have reached its Recv when first asked.
	asked := 0
	rig.Eventually(t, "the pending calls", func() bool {
		out := c.Written()
		if strings.Count(out, "unexpected messages") == 4*asked {
			asked++
			rig.Check(t, c.cmd.Process.Signal(syscall.SIGUSR1))
		}
		return !slices.ContainsFunc(want, func(words string) bool { return !strings.Contains(out, words) })
	})
}

func TestAbortAcrossMachines(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, newCluster(t, 4, role("abort")).cmd), 42, "called Abort with status 42")
}

func TestARankThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	job := rig.Start(t, newCluster(t, 2, append([]string{"env", "HCAD_SOCKET=" + t.TempDir() + "/none"}, role("sum")...)).cmd)
	if job.AwaitOutput("no daemon listens"); job.AwaitExit() == 0 {
		t.Error("the job succeeded")
	}
}

func TestAFiveSecondPauseIsSurvived(t *testing.T) {
	slow(t)
	type pause struct {
		role string
		outage
	}
	together(t, map[string]pause{
		"stopped": {"two-sums", stopped}, "stopped while connecting": {"cued-sum", stopped},
		"cut off": {"two-sums", cutOff}, "cut off while connecting": {"cued-sum", cutOff},
	}, func(t *testing.T, _ string, p pause) {
		c := startCluster(t, 4, role(p.role))
		undo := p.outage(c)
		c.cue()
		time.Sleep(5 * time.Second)
		undo()
		wantEnd(t, c.Process, 0, "rank 0 has the sum", "rank 3 has the sum")
	})
}

func TestALostHostEndsTheJobByName(t *testing.T) {
	slow(t)
	together(t, map[string]outage{
		"two-sums": cutOff, "recv": cutOff, "recv-any": stopped, "finalize": cutOff, "finalize-last": cutOff,
		"recv-unconnected": cutOff, "recv-any-unconnected": cutOff, "probe-unconnected": cutOff, "test": cutOff, "iprobe-unconnected": cutOff,
	}, func(t *testing.T, name string, lose outage) {
		c := startCluster(t, 2, append([]string{"--cm-timeout", "5s"}, role(name)...), "HCAMPI_TRACE=true")
		if name == "finalize-last" { // rank 0 will need nothing more from rank 1
			c.AwaitOutput("rank 1: sends 16 B to rank 0 for Finalize")
		}
		lose(c)
		c.cue()
		c.AwaitOutput("rank 1 on " + c.far.Namespace + " is lost")
		if c.AwaitExit() == 0 {
			t.Error("the job succeeded")
		}
	})
}
