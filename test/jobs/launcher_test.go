//go:build linux

package jobs

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

const impatientRole = "impatient"

// startImpatiently has rank 0 give up on rank 1, which never calls Init.
func startImpatiently() {
	if os.Getenv(pmi.RankVariable) == "1" {
		time.Sleep(time.Hour)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	must(mpi.Init(ctx, nil))
}

func TestInitEndsWithItsContext(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, hcarun(t, 2, role(impatientRole))), 1, "start rank 0", "deadline exceeded")
}

func TestOneTaskOfSeveralIsNoWorldOfOne(t *testing.T) {
	t.Parallel()
	hello := rig.Program(t, "examples/mpi/hello")
	for env, refusal := range map[string]string{
		"SLURM_STEP_NUM_TASKS=3 SLURM_NTASKS=3 SLURM_STEP_ID=0 SLURM_PROCID=0": "srun --mpi=pmi2",
		"SLURM_NTASKS=3 SLURM_STEPID=0 SLURM_PROCID=0":                         "SLURM_NTASKS is 3",
		"SLURM_PROCID=2":        "SLURM_PROCID is 2",
		"PMI_SIZE=2 PMI_RANK=0": "PMI_SIZE is 2",
		"PMIX_RANK=0":           "PMIX_RANK is set",
		// A batch script, and one task within a larger allocation.
		"SLURM_NTASKS=3 SLURM_PROCID=0":                                        "",
		"SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=3 SLURM_STEP_ID=0 SLURM_PROCID=0": "",
	} {
		job := rig.Start(t, isolated(t, exec.Command(hello), strings.Fields(env)...))
		if refusal == "" {
			wantEnd(t, job, 0, "hello from rank 0 of 1")
		} else {
			wantEnd(t, job, 1, refusal)
		}
	}
	wantEnd(t, rig.Start(t, hcarun(t, 2, []string{hello}, "SLURM_STEP_NUM_TASKS=3")), 0, "hello from rank 1 of 2")
	wantEnd(t, rig.Start(t, hcarun(t, 2, append(role("parent"), hello))), 0, "hello from rank 0 of 1")
}
