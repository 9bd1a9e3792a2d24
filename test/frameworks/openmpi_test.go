//go:build linux

package frameworks

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

const (
	ranks = 4
	// UCX sets up its connections through datagrams.
	connected = "rc_verbs,ud_verbs,self"
	datagrams = "ud_verbs,self"
)

func (f fabric) compile(t *testing.T, source string) string {
	t.Helper()
	program := filepath.Join(f.server.Home, "program")
	rig.Run(t, exec.Command("mpicc.openmpi", "-O2", "-o", program, filepath.Join(rig.Root(), source)))
	return program
}

// mpirun returns what the ranks print. All run on one machine, but half use the daemon at each end of the fabric.
func (f fabric) mpirun(t *testing.T, transports string, command ...string) string {
	t.Helper()
	half := strconv.Itoa(ranks / 2)
	cmd := f.server.Command("mpirun.openmpi", slices.Concat(
		[]string{"--oversubscribe", "--mca", "pml", "ucx", "--mca", "osc", "ucx"},
		[]string{"-n", half, "-x", "UCX_TLS=" + transports}, command,
		[]string{":", "-n", half, "-x", "UCX_TLS=" + transports, "env", ctl.SocketVariable + "=" + f.client.Socket}, command)...)
	var printed strings.Builder
	cmd.Stdout = &printed
	job := rig.Start(t, cmd)
	if status := job.AwaitExit(); status != 0 || job.Written() != "" {
		t.Fatalf("mpirun ended with status %d, and printed %q", status, &printed)
	}
	return printed.String()
}

func TestOpenMPIMovesDataIntact(t *testing.T) {
	need(t, "mpicc.openmpi", "mpirun.openmpi")
	onEachFabric(t, func(t *testing.T, f fabric) {
		program := f.compile(t, "test/frameworks/testdata/check.c")
		for _, transports := range []string{connected, datagrams} {
			t.Run(transports, func(t *testing.T) {
				f.carries(t, func() (least traffic) {
					printed := f.mpirun(t, transports, program)
					if _, err := fmt.Sscanf(printed, "checked %d\n", &least.bytes); err != nil || least.bytes == 0 {
						t.Fatalf("the program printed %q", printed)
					}
					return least
				})
			})
		}
	})
}

func TestOpenMPIRunsTheBenchmark(t *testing.T) {
	need(t, "mpicc.openmpi", "mpirun.openmpi")
	const rounds = 5
	f := infiniBand(t)
	program := f.compile(t, "bench/compare/mpipeer/peer.c")
	for _, c := range []struct {
		test            string
		bytes, messages int // the least in a round
	}{
		{"mpi_lat", 65536, 2},
		{"mpi_bw", 4096, 64},
		{"mpi_allreduce", 65536, ranks},
	} {
		t.Run(c.test, func(t *testing.T) {
			f.carries(t, func() traffic {
				printed := f.mpirun(t, connected, program, c.test, strconv.Itoa(c.bytes), strconv.Itoa(rounds))
				if seconds, err := strconv.ParseFloat(strings.TrimSpace(printed), 64); err != nil || seconds <= 0 {
					t.Fatalf("the program printed %q", printed)
				}
				return traffic{rounds * c.messages, rounds * c.messages * c.bytes}
			})
		})
	}
}
