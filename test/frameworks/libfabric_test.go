//go:build linux

package frameworks

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func (f fabric) pingPong(t *testing.T, provider, endpoint string, bytes int) {
	const port, rounds = 47592, 5
	t.Run(provider+"/"+endpoint+"/"+strconv.Itoa(bytes), func(t *testing.T) {
		f.carries(t, func() traffic {
			f.pair(t, port, "fi_pingpong", "-p", provider, "-e", endpoint, "-c", "-S", strconv.Itoa(bytes), "-I", strconv.Itoa(rounds))
			return traffic{2 * rounds, 2 * rounds * bytes}
		})
	})
}

// lostItsGoodbye reports a race within ofi_rxm. An end that hears of its peer's disconnecting before it has polled
// its last completion closes its queue pair, and itself calls that request flushed, although it has succeeded.
func lostItsGoodbye(t *testing.T, p *rig.Process) bool {
	lost := slices.Contains(p.Args, "verbs;ofi_rxm") && strings.Contains(p.Written(), " =5 ") &&
		strings.Contains(p.Written(), "cq_readerr: work request flushed")
	if lost {
		t.Logf("its closing exchange failed:\n%s", p.Written())
	}
	return lost
}

func TestLibfabricPingPong(t *testing.T) {
	need(t, "fi_pingpong")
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
