package mpi

import (
	"os"
	"strconv"
)

// childVariable is set for the processes that a rank starts. They inherit the launcher's variables, and are no ranks.
const childVariable = "HCARUN_INSIDE_RANK"

const (
	useOurLauncher = "use hcarun or MPICH's mpiexec"
	useSlurmsPMI   = `use "srun --mpi=pmi2", or ` + useOurLauncher
)

// refuseForeignLauncher is for a process with no PMI-1. It fails if that is one task of
// several, since each would then run as a world of one, and the job would seem to succeed.
func refuseForeignLauncher() error {
	if os.Getenv(childVariable) != "" {
		return nil
	}
	for _, variable := range []string{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_PORT"} {
		if os.Getenv(variable) != "" {
			return invalid("%s is set, so the launcher does not offer PMI-1 on a descriptor; %s", variable, useOurLauncher)
		}
	}
	// In a batch script SLURM_NTASKS is the size of the allocation, and the script itself is one task.
	slurmTasks := "SLURM_STEP_NUM_TASKS"
	if os.Getenv(slurmTasks) == "" && os.Getenv("SLURM_STEP_ID")+os.Getenv("SLURM_STEPID") != "" {
		slurmTasks = "SLURM_NTASKS"
	}
	for _, sign := range []struct {
		variable string
		alone    int // its value for an only task: 1 for a size, and 0 for a rank
		remedy   string
	}{
		{slurmTasks, 1, useSlurmsPMI}, {"SLURM_PROCID", 0, useSlurmsPMI},
		{"PMI_SIZE", 1, useOurLauncher}, {"MV2_COMM_WORLD_SIZE", 1, useOurLauncher}, {"JSM_NAMESPACE_SIZE", 1, useOurLauncher},
		{"FLUX_JOB_SIZE", 1, useOurLauncher}, {"PALS_RANKID", 0, useOurLauncher}, {"ALPS_APP_PE", 0, useOurLauncher},
	} {
		if n, err := strconv.Atoi(setting(sign.variable)); err == nil && n > sign.alone {
			return invalid("%s is %d, so this is one of several tasks, but the launcher does not offer PMI-1 and each would be a world of one; %s",
				sign.variable, n, sign.remedy)
		}
	}
	return nil
}
