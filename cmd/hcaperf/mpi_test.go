//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func underHcarun(t *testing.T, ranks int, args string) (output string, status int) {
	t.Helper()
	self, err := os.Executable()
	rig.Check(t, err)
	cmd := exec.Command(rig.Program(t, "cmd/hcarun"), append([]string{"-np", fmt.Sprint(ranks), self}, strings.Fields(args)...)...)
	cmd.Env = append(os.Environ(), "HCAD_SOCKET=", asProgram+"=1")
	job := rig.Start(t, cmd)
	status = job.AwaitExit()
	return job.Written(), status
}

func TestMPITestsRunUnderHcarun(t *testing.T) {
	for _, tt := range []struct {
		ranks, size int
		length      string
	}{{2, 8, "--iters 100"}, {2, 8, "--duration 10ms"}, {3, 200_000, "--iters 2"}} {
		out, status := underHcarun(t, tt.ranks, fmt.Sprintf("%s --json --size %d %s", strings.Join(mpiTestNames(), " "), tt.size, tt.length))
		lines := strings.Split(strings.TrimSpace(out), "\n")
		if status != 0 || len(lines) != len(mpiTests) {
			t.Fatalf("%v: status %d, with\n%s", tt, status, out)
		}
		for i, test := range mpiTests {
			var r result
			rig.Check(t, json.Unmarshal([]byte(lines[i]), &r))
			if streams := test.figure == bandwidth; r.Test != test.name || r.Bytes != tt.size || r.Latency > 0 == streams || r.Rate > 0 != streams {
				t.Errorf("%v: the line for %s is %s", tt, test.name, lines[i])
			}
		}
	}
}

func TestMPITableHasDefaultSizes(t *testing.T) {
	out, status := underHcarun(t, 2, "mpi_lat mpi_bw --iters 1")
	if cells := strings.Join(strings.Fields(out), " "); status != 0 || !strings.Contains(cells, "mpi_lat 8 ") || !strings.Contains(cells, "mpi_bw 1048576 ") {
		t.Errorf("status %d, with\n%s", status, out)
	}
}

func TestMPIRefusalsNameTheCause(t *testing.T) {
	for args, words := range map[string]string{
		"mpi_lat": "hcarun -np 2 hcaperf mpi_lat", "mpi_lat send_lat": "apart from the others",
		"mpi_bw --window 4": "take only --size",
	} {
		if _, complaints, status := hcaperf(t, nil, args); status == 0 || !strings.Contains(complaints, words) {
			t.Errorf("%s: status %d, with %q; want %q", args, status, complaints, words)
		}
	}
	if out, status := underHcarun(t, 2, "mpi_allreduce --size 12"); status == 0 || !strings.Contains(out, "a multiple of 8") {
		t.Errorf("status %d, with %q", status, out)
	}
}
