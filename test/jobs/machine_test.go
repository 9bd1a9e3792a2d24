//go:build linux

package jobs

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestAProgramAloneIsAWorldOfOne(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, isolated(t, exec.Command(rig.Program(t, "examples/mpi/hello")))), 0, "hello from rank 0 of 1")
	wantEnd(t, rig.Start(t, isolated(t, exec.Command(self, asRank, "circle"))), 1, "deadlock", "rank 0 waits for rank 0 in Recv at roles_test.go:")
}

func Test64RanksFinishAnAllreduce(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes all cores for a while")
	}
	job := rig.Start(t, hcarun(t, 64, role("sum")))
	if wantEnd(t, job, 0); strings.Count(job.Written(), "has the sum") != 64 {
		t.Error("not all ranks have the sum")
	}
}

func TestADeadlockEndsWithItsReport(t *testing.T) {
	t.Parallel()
	circle, skipped := rig.Start(t, hcarun(t, 3, role("circle"))), rig.Start(t, hcarun(t, 3, role("skipped-barrier")))
	wantEnd(t, circle, 1, "rank 2 waits for rank 0 in Recv at roles_test.go:", "a message with tag 7", "0 -> 1 -> 2 -> 0")
	wantEnd(t, skipped, 1, "rank 0 waits in Recv at roles_test.go:", "in Barrier at roles_test.go:")
	wantEnd(t, rig.Start(t, hcarun(t, 2, role("unsent"))), 1, "rank 1 waits for rank 0 in Finalize at main_test.go:")
}

func TestASlowJobIsNoDeadlock(t *testing.T) {
	slow(t)
	together(t, map[string]bool{"hcarun": true, "Hydra": true, "Run": true}, func(t *testing.T, launcher string, _ bool) {
		wantEnd(t, startUnder(t, launcher, role("slow-rank")), 0, "rank 0 has the sum")
	})
}

func TestTraceShowsProtocols(t *testing.T) {
	t.Parallel()
	for size, protocol := range map[int]string{8: "eager by send, inline", 1000: "eager by send\n", 1 << 20: "rendezvous, zero-copy"} {
		job := hcarun(t, 2, []string{"--trace", rig.Program(t, "examples/mpi/deadlock"), "--cure", "order", "--bytes", fmt.Sprint(size)})
		wantEnd(t, rig.Start(t, job), 0, fmt.Sprintf("rank 0: sends %d B to rank 1 with tag 0: %s", size, protocol),
			fmt.Sprintf("rank 1: receives %d B from rank 0", size), "expected", "; waited ", " cache hits")
	}
	wantEnd(t, rig.Start(t, hcarun(t, 2, []string{"--trace", rig.Program(t, "examples/mpi/ring"), "--laps", "50"})), 0, "eager by ring")
}

func TestAbortGivesTheJobItsStatus(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, hcarun(t, 4, role("abort"))), 42, "hcarun: rank 2 ", "aborted the job with code 42")
}

func TestADeferredFinalizeDoesNotHideAPanic(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, hcarun(t, 3, role("panic"))), 2, "panic: the program's own mistake", "hcarun: rank 1 ")
}

func TestAnIgnoredErrorOfFinalizeFailsTheJob(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, hcarun(t, 2, role("careless"))), 1, "exited without finalizing MPI", "ignored its error")
}

func TestAKilledRankEndsTheJobByName(t *testing.T) {
	t.Parallel()
	job := rig.Start(t, hcarun(t, 4, role("victim")))
	job.AwaitOutput(" waits")
	pid, err := strconv.Atoi(regexp.MustCompile(`victim (\d+)`).FindStringSubmatch(job.Written())[1])
	rig.Check(t, err)
	rig.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	wantEnd(t, job, 137, fmt.Sprintf("hcarun: rank 2 (pid %d) was killed by SIGKILL", pid))
}
