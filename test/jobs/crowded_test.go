//go:build linux

package jobs

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

const crowdedRole = "crowded"

// roundedSums describes sums whose last bits depend on the order of their terms.
func roundedSums(world *mpi.Comm) string {
	random, digest := rand.New(rand.NewPCG(1, uint64(world.Rank()))), sha256.New()
	for _, n := range []int{0, 1, 3000, 40_001, 140_003} {
		terms, sums := make([]float64, n), make([]float64, n)
		for i := range terms {
			terms[i] = random.NormFloat64()
		}
		inPlace := slices.Clone(terms)
		request := mpi.Iallreduce(world, inPlace, inPlace, mpi.Sum[float64]())
		check(mpi.Allreduce(world, terms, sums, mpi.Sum[float64]()))
		check(mpi.WaitAll(request))
		check(binary.Write(digest, binary.LittleEndian, append(sums, inPlace...)))
	}
	return fmt.Sprintf("rank %d has %x", world.Rank(), digest.Sum(nil))
}

func TestCrowdedProcessesReduceToTheSameBits(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{3, 6, 8, 13} {
		if testing.Short() && ranks > 3 {
			break
		}
		want := make([]string, ranks)
		rig.Check(t, mpi.Run(t.Context(), ranks, nil, func(world *mpi.Comm) error {
			want[world.Rank()] = roundedSums(world)
			return nil
		}))
		wantEnd(t, rig.Start(t, hcarun(t, ranks, role(crowdedRole))), 0, want...)
	}
}

func TestOnAFabricTheMachinesCoresChooseNoAlgorithm(t *testing.T) {
	t.Parallel()
	job := rig.Start(t, hcarun(t, 4, append([]string{"--fabric", "fattree:hosts=4", "--trace"}, role(crowdedRole)...)))
	wantEnd(t, job, 0)
	sent := regexp.MustCompile(`rank 1: sends \d+ B to rank \d for Allreduce`).FindAllString(job.Written(), -1)
	// A crowded machine has rank 1 send short data to rank 0 alone, and long data to every rank.
	if !slices.Contains(sent, "rank 1: sends 8 B to rank 3 for Allreduce") || slices.Contains(sent, "rank 1: sends 80000 B to rank 3 for Allreduce") {
		t.Errorf("want recursive doubling and a ring; got %q", sent)
	}
}
