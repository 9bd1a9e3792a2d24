//go:build linux

package frameworks

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func (f fabric) pingPong(t *testing.T, provider, endpoint string, bytes int) {
	const port, rounds = 47592, 5
	t.Run(provider+"/"+endpoint+"/"+strconv.Itoa(bytes), func(t *testing.T) {
		command := []string{"fi_pingpong", "-p", provider, "-e", endpoint, "-c", "-S", strconv.Itoa(bytes), "-I", strconv.Itoa(rounds)}
		if provider == "verbs;ofi_rxm" {
			command = slices.Insert(command, 0, f.withoutDisconnects(t))
		}
		f.carries(t, func() traffic {
			f.pair(t, port, "env", command...)
			return traffic{2 * rounds, 2 * rounds * bytes}
		})
	})
}

// withoutDisconnects returns a setting that keeps DISCONNECTED events from a program; testdata/linger.c says why.
func (f fabric) withoutDisconnects(t *testing.T) string {
	library := filepath.Join(f.server.Home, "linger.so")
	rig.Run(t, exec.Command("cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, "testdata/linger.c", "-ldl"))
	preloads := library
	for _, setting := range f.server.Env {
		if others, found := strings.CutPrefix(setting, "LD_PRELOAD="); found {
			preloads += ":" + others
		}
	}
	return "LD_PRELOAD=" + preloads
}

func TestLibfabricPingPong(t *testing.T) {
	need(t, "cc", "fi_pingpong")
	onEachFabric(t, func(t *testing.T, f fabric) {
		f.pingPong(t, "verbs", "msg", 64)
		f.pingPong(t, "verbs", "msg", 65536)
		f.pingPong(t, "verbs", "dgram", 512)
		f.pingPong(t, "verbs;ofi_rxm", "rdm", 1<<20) // by rendezvous
		f.pingPong(t, "verbs;ofi_rxd", "rdm", 8192)
	})
}

func TestLibfabricUsesRoCEOnLoopbackWhenTold(t *testing.T) {
	need(t, "fi_pingpong")
	machine, _ := rig.Network(t, 1500)
	user := rig.NewAccount(t, machine, "--listen", "127.0.0.1")
	user.Env = append(user.Env, "FI_VERBS_IFACE=lo")
	fabric{user, user}.pingPong(t, "verbs", "msg", 64)
}
