// Package importer stands for a user's module, which can reach only the public packages.
package importer

import (
	"fmt"
	"testing"

	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestWrite(t *testing.T) {
	a, b := verbstest.New(t, nil).Pair(nil)
	n := copy(a.MR.Bytes(), "hello")
	write := verbs.SendWR{Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled, SGList: []verbs.SGE{a.MR.SGE(0, n)}, Remote: b.MR.Remote().At(0)}
	if _, err := a.QP.PostSend(write); err != nil {
		t.Fatal(err)
	}
	if wc := a.Wait(); wc.Err() != nil {
		t.Fatal(a.QP.Explain())
	}
	if got := string(b.MR.Bytes()[:n]); got != "hello" {
		t.Errorf("the peer has %q", got)
	}
}

func TestAllreduce(t *testing.T) {
	err := mpi.Run(t.Context(), 3, nil, func(world *mpi.Comm) error {
		sum := []int{world.Rank() + 1}
		if err := mpi.Allreduce(world, sum, sum, mpi.Sum[int]()); err != nil {
			return err
		}
		if sum[0] != 6 {
			return fmt.Errorf("the sum is %d", sum[0])
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
