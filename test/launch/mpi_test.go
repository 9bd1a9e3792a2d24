//go:build linux

package launch

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

// mpiRank sums the ranks. Then rank 1 may fail, or all may deadlock, while the others go on summing.
func mpiRank(rank int, args []string) {
	world := must(mpi.Init(context.Background(), nil))
	sum := []int{rank}
	check(mpi.Allreduce(world, sum, sum, mpi.Sum[int]()))
	fmt.Println("sum", sum[0])
	for len(args) > 0 {
		switch {
		case args[0] == "deadlock":
			must(mpi.Recv(world, sum, (rank+1)%world.Size(), 0))
		case rank != 1:
			check(mpi.Allreduce(world, sum, sum, mpi.Sum[int]()))
		case args[0] == "kill":
			check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		case args[0] == "abort":
			check(world.Abort(7))
		default:
			os.Exit(1)
		}
	}
	check(world.Finalize())
}

func TestMPIRanksUnderHcarun(t *testing.T) {
	s := newSite(t)
	s.wantLines(s.run(s.hcarun("-np", "3", self, asRank, "mpi"), 0), "sum 3", "sum 3", "sum 3")
	for how, status := range map[string]int{"kill": 137, "abort": 7, "exit": 1} {
		s.wantWords(s.run(s.hcarun("-np", "4", self, asRank, "mpi", how), status), "hcarun: rank 1 ")
	}
	s.wantWords(s.run(s.hcarun("-np", "2", self, asRank, "mpi", "deadlock"), 1), "rank 0 waits for rank 1 in Recv", "mpi_test.go:")
}

func TestMPIRanksUnderHydra(t *testing.T) {
	s := newSite(t)
	a, b := rig.Network(t, 1500)
	out := s.run(s.hydra([]rig.Machine{a, b}, 4, "--listen", rig.Interface, "--", self, asRank, "mpi"), 0)
	s.wantLines(out, "sum 6", "sum 6", "sum 6", "sum 6")
}
