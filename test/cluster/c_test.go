//go:build linux

package cluster

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbstest"
)

func compiles(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it compiles C")
	}
	t.Parallel()
}

func TestCProgramsSeeTheirHost(t *testing.T) {
	compiles(t)
	libraries, program := rig.Libraries(t, "cc"), filepath.Join(t.TempDir(), "host")
	rig.Run(t, exec.Command("cc", "-o", program, "testdata/host.c", "-libverbs", "-lrdmacm"))
	for _, c := range []struct {
		fabric   string
		slowdown int
		host     string
		want     string
	}{
		{fourHosts + ",link=qdr12x,lanes=3:1:1", 1000, " Host2 ", "address 127.1.0.3 lid 3 speed 4 width 8 lanes 3\n"},
		{fourHosts + ",link=190Gbps/1us", 1, "host3", "address 127.1.0.4 lid 4 speed 64 width 2 lanes 1\n"},
		{"", 1, "", "lid 1 speed 32 width 2 lanes 1\n"},
		{fourHosts, 1, "hots2", `there is no host "hots2"; the nearest is "host2"`},
		{"", 1, "host2", "start it with --fabric, or unset $HCAD_HOST"},
	} {
		f := verbstest.New(t, &hca.Config{Fabric: c.fabric, Slowdown: c.slowdown})
		cmd := exec.Command(program, f.Addr().String(), fmt.Sprint(c.slowdown))
		cmd.Env = append([]string{"HCAD_SOCKET=" + f.Config().Socket, "HCAD_HOST=" + c.host}, libraries...)
		p := rig.Start(t, cmd)
		p.AwaitExit()
		wantWords(t, p.Written(), c.want)
	}
}

// The launchers are run as in docs/existing-programs.md, on a daemon that outlasts them so that it can be asked.
func TestCMPIProgramsCrossTheFabric(t *testing.T) {
	compiles(t)
	for compiler, launch := range map[string][]string{
		"mpicc.mpich":   {rig.Program(t, "cmd/hcarun"), "-np", "4"},
		"mpicc.openmpi": {"mpirun.openmpi", "--oversubscribe", "-n", "4", "--mca", "pml", "ucx", "--mca", "osc", "ucx", "sh", "-c", `HCAD_HOST=host$OMPI_COMM_WORLD_RANK exec "$0"`},
	} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			rig.NeedTools(t, compiler, launch[0])
			machine, _ := rig.Network(t, 1500) // these libraries listen on every interface
			user := rig.NewAccount(t, machine, "--fabric", "fattree:hosts=8")
			user.Env = append(user.Env, "UCX_TLS=rc_verbs,ud_verbs,self")
			program := filepath.Join(user.Home, "program")
			rig.Run(t, exec.Command(compiler, "-O2", "-o", program, "../frameworks/testdata/check.c"))
			job := rig.Start(t, user.Command(launch[0], append(launch[1:], program)...))
			var moved uint64
			status := job.AwaitExit()
			if _, err := fmt.Sscanf(job.Written(), "checked %d\n", &moved); err != nil || status != 0 || moved == 0 {
				t.Fatalf("status %d, with\n%s", status, job.Written())
			}

			var links fabric.Status
			rig.Check(t, json.Unmarshal([]byte(rig.Run(t, user.Command(rig.Program(t, "test/cluster/links")))), &links))
			for host, sent := range sentBy(links) {
				if hasRank := host < 4; hasRank && sent < moved/4 || !hasRank && sent != 0 {
					t.Errorf("host%d sent %d B, and the four ranks passed on %d B", host, sent, moved)
				}
			}
		})
	}
}
