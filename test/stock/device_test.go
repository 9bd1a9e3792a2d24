//go:build linux

package stock

import (
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestDevicesAreListedAndDescribed(t *testing.T) {
	need(t, "ibv_devices", "ibv_devinfo")
	user := newUser(t, "--devices=2", "--ports=2", "--mtu=2048")
	wantWords(t, succeed(t, start(t, user, "ibv_devices")), "hca0", "hca1")

	rig.Run(t, user.Command(rig.Program(t, "cmd/hcactl"), "port", "down", "hca1", "2"))
	info := succeed(t, start(t, user, "ibv_devinfo -v -d hca1"))
	wantWords(t, info, "hca_id: hca1", "phys_port_cnt: 2", "atomic_cap: ATOMIC_HCA", "port: 1 state: PORT_ACTIVE", "port: 2 state: PORT_DOWN",
		"active_mtu: 2048", "link_layer: InfiniBand", "GID[ 0]: fe80:")
	if lower := strings.ToLower(info); strings.Contains(lower, "invalid") || strings.Contains(lower, "unknown") {
		t.Errorf("a value has no name:\n%s", info)
	}
}

func TestRoCEPortIsDescribed(t *testing.T) {
	need(t, "ibv_devinfo")
	machine, _ := rig.Network(t, 1500)
	user := rig.NewAccount(t, machine, "--listen", machine.IPv4.String())
	wantWords(t, succeed(t, start(t, user, "ibv_devinfo -v")), "link_layer: Ethernet", "active_mtu: 1024", machine.IPv4.String()+", RoCE v2")
}

func TestAsyncwatchSeesAPortGoDownAndUp(t *testing.T) {
	need(t, "ibv_asyncwatch")
	user := newUser(t, "--ports=2")
	watcher := start(t, user, "ibv_asyncwatch")
	watcher.AwaitOutput("hca0: async event FD")
	rig.Run(t, user.Command(rig.Program(t, "cmd/hcactl"), "port", "down", "hca0", "2"))
	watcher.AwaitOutput("IBV_EVENT_PORT_ERR (10), port 2")
	rig.Run(t, user.Command(rig.Program(t, "cmd/hcactl"), "port", "up", "hca0", "2"))
	watcher.AwaitOutput("IBV_EVENT_PORT_ACTIVE (9), port 2")
}
