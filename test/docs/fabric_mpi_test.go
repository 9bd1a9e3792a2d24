//go:build linux

package docs

import (
	"fmt"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/mpi"
)

func TestRunOnAFabric(t *testing.T) {
	ctx := t.Context()
	cfg := &mpi.Config{Daemon: &hca.Config{Fabric: "fattree:hosts=8,link=qdr4x", Slowdown: 1000}}
	err := mpi.Run(ctx, 8, cfg, func(world *mpi.Comm) error {
		began := world.Wtime()
		err := mpi.Barrier(world)
		fmt.Printf("%s waited %.1f µs\n", world.ProcessorName(), (world.Wtime()-began)*1e6)
		return err
	})
	want(t, err, nil)
}
