//go:build linux

package conformance

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

func TestMain(m *testing.M) { rig.Main(m) }

// daemon is a host in a process of its own.
type daemon struct {
	*rig.Daemon
	t testing.TB
}

func (d daemon) Open(name string) *verbs.Device {
	device, err := verbs.Open(context.Background(), name, d.Config())
	rig.Check(d.t, err)
	d.t.Cleanup(func() { rig.Check(d.t, device.Close()) })
	return device
}

// jumbo is a link MTU that carries packets of 4096 B.
const jumbo = 4200

// network is two machines on one link, on which each site starts daemons of its own.
type network struct {
	machines [2]rig.Machine
	ipv6     bool
	flags    []string
	// started, if not nil, hears of each daemon.
	started   func(d daemon)
	addresses atomic.Uint32
}

func newNetwork(t *testing.T, linkMTU int, ipv6 bool) *network {
	if testing.Short() {
		t.Skip("it builds and starts daemons")
	}
	n := &network{ipv6: ipv6}
	n.machines[0], n.machines[1] = rig.Network(t, linkMTU)
	return n
}

func (n *network) lane() lane { return lane{name: "link", roce: true, start: n.start} }

func (n *network) start(t testing.TB, cfg hca.Config) (hosts [2]host) {
	for i, m := range n.machines {
		ports := cmp.Or(cfg.Ports, 1)
		flags := append([]string{fmt.Sprint("--ports=", ports), fmt.Sprint("--direct=", !cfg.NoDirect)}, n.flags...)
		for range ports * cmp.Or(cfg.Devices, 1) {
			flags = append(flags, fmt.Sprint("--listen=", n.addAddress(t, m)))
		}
		if cfg.MTU != 0 {
			flags = append(flags, fmt.Sprint("--mtu=", cfg.MTU))
		}
		if len(cfg.PKeys) > 0 {
			flags = append(flags, "--pkeys="+strings.ReplaceAll(strings.Trim(fmt.Sprint(cfg.PKeys), "[]"), " ", ","))
		}
		d := daemon{rig.StartDaemon(t, m, flags...), t}
		if hosts[i] = d; n.started != nil {
			n.started(d)
		}
	}
	return hosts
}

func (n *network) addAddress(t testing.TB, m rig.Machine) netip.Addr {
	subnet, options := m.IPv4, "/24"
	if n.ipv6 {
		subnet, options = m.IPv6, "/64 nodad"
	}
	b := subnet.AsSlice()
	b[len(b)-1] = byte(2 + n.addresses.Add(1)) // the machines have the first two
	address, _ := netip.AddrFromSlice(b)
	rig.Run(t, m.Command("ip", strings.Fields(fmt.Sprintf("address add %v%s dev %s", address, options, rig.Interface))...))
	return address
}
