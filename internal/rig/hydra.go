//go:build linux

package rig

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Hydra returns MPICH's mpiexec on the first machine, with ranks dealt out to all in turn. The host
// name of each other machine is its Namespace. Hydra listens on every interface, so they must be the test's own.
func Hydra(t testing.TB, machines []Machine, ranks int, command ...string) *exec.Cmd {
	t.Helper()
	NeedTools(t, "mpiexec.hydra", "unshare", "hostname")
	hosts, remoteShell := "", "#!/bin/sh\ncase $1 in\n"
	for _, m := range machines {
		hosts += m.IPv4.String() + "\n"
		remoteShell += fmt.Sprintf("%v) shift; exec ip netns exec %s unshare --uts sh -c \"hostname %[2]s; exec $*\";;\n", m.IPv4, m.Namespace)
	}
	dir := t.TempDir()
	// Written by another process: a child that this one forks meanwhile would keep the script busy.
	Run(t, exec.Command("sh", "-c", `printf %s "$1" >"$0"; chmod +x "$0"`, dir+"/rsh", remoteShell+"esac\n"))
	Check(t, os.WriteFile(dir+"/hosts", []byte(hosts), 0o600))
	return machines[0].Command("mpiexec.hydra", append([]string{
		"-f", dir + "/hosts", "-launcher", "rsh", "-launcher-exec", dir + "/rsh", "-localhost", machines[0].IPv4.String(), "-np", fmt.Sprint(ranks),
	}, command...)...)
}
