//go:build linux

package roce

import (
	"bytes"
	"fmt"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

func TestListenByAddressInterfaceOrSubnet(t *testing.T) {
	m, _ := rig.Network(t, 1500)
	for name, want := range map[string]netip.Addr{
		"198.51.100.1": m.IPv4, " 198.51.100.1 ": m.IPv4, "198.51.100.1:4791": m.IPv4, "::ffff:198.51.100.1": m.IPv4,
		"198.51.100.0/24": m.IPv4, "198.51.100.1/24": m.IPv4, "198.0.0.0/8": m.IPv4, rig.Interface: m.IPv4,
		"2001:db8::1": m.IPv6, "[2001:db8::1]": m.IPv6, " [2001:db8::1]:4791": m.IPv6, "2001:db8::/64": m.IPv6,
	} {
		t.Run(name, func(t *testing.T) {
			d := rig.StartDaemon(t, m, "--listen", name)
			device := must(verbs.Open(t.Context(), "", d.Config()))(t)
			defer device.Close()
			if gid, port := must(device.QueryGID(1, 0))(t), must(device.QueryPort(1))(t); gid != want.As16() || port.ActiveMTU.Bytes() != 1024 {
				t.Errorf("the port has GID %v and MTU %v", gid, port.ActiveMTU)
			}
		})
	}
}

func TestOneCommandLineServesBothMachines(t *testing.T) {
	left, right := rig.Network(t, 9000)
	run(t, left, "ip address add fe80::1/64 nodad dev "+rig.Interface)
	run(t, right, "ip address add fe80::2/64 nodad dev "+rig.Interface)
	for _, name := range []string{rig.Interface, "2001:db8::/64", "fe80::/10"} {
		t.Run(name, func(t *testing.T) {
			a, b := join(t, rig.StartDaemon(t, left, "--listen", name)), join(t, rig.StartDaemon(t, right, "--listen", name, "--workers", "2"))
			q := a.pairWith(b, verbs.RC)
			from, to := a.alloc(1<<20), b.alloc(1<<20)
			randomize(from.Bytes())
			a.write(q, from.SGE(0, 1<<20), to.Remote().At(0))
			if a.wait(); !bytes.Equal(from.Bytes(), to.Bytes()) {
				t.Error("the data differ")
			}
		})
	}
}

// wantRefusal checks that a daemon does not start, and what it says.
func wantRefusal(t *testing.T, m rig.Machine, flags []string, words ...string) {
	t.Helper()
	p := rig.Start(t, m.Command(rig.Program(t, "cmd/hcad"), append(flags, "--socket", filepath.Join(t.TempDir(), "hcad.sock"))...))
	if status := p.AwaitExit(); status <= 0 {
		t.Errorf("with %q the exit status is %d", flags, status)
	}
	wantWords(t, p.Written(), words...)
}

func TestPortInUseNamesTheRemedy(t *testing.T) {
	for _, workers := range []string{"1", "2"} {
		program, daemon := udp.RandomLoopback(), startHost(t, "--workers", workers).address
		listenUDP(t, program, wire.UDPPort)
		for _, address := range []netip.Addr{program, daemon} {
			wantRefusal(t, rig.Machine{}, []string{"--listen", address.String(), "--workers", workers},
				fmt.Sprint(address, " is in use"), "4791", "ss -ulpn", "listen at another address")
		}
	}
}

func TestWrongPlacesNameTheRemedy(t *testing.T) {
	m, _ := rig.Network(t, 1500)
	const choices = "198.51.100.1 on " + rig.Interface
	for name, words := range map[string][]string{
		"198.51.100.2":      {"not an address of this machine", choices},
		"2001:db8::2":       {"not an address of this machine", choices},
		"127.255.255.255":   {"not an address of this machine", choices},
		"203.0.113.0/24":    {"no address in that subnet", choices},
		"":                  {"--listen is empty"},
		"net9":              {"no interface of that name", choices},
		"0.0.0.0":           {"a port has one address", choices},
		"[::]":              {"a port has one address", choices},
		"198.51.100.1:4792": {"always uses UDP port 4791"},
		"net0,198.51.100.1": {"each needs an address of its own"},
	} {
		wantRefusal(t, m, []string{"--listen", name}, words...)
	}
	wantRefusal(t, m, []string{"--allow", "198.51.100.0/24"}, "give an address to listen at")
	wantRefusal(t, m, []string{"--listen", rig.Interface, "--workers", "3"}, "1, 2, 4 or 8")
}

func TestSmallLinkMTUNamesTheRemedy(t *testing.T) {
	m, _ := rig.Network(t, 1500)
	listen := []string{"--listen", rig.Interface}
	wantRefusal(t, m, append(listen, "--mtu", "4096"), "needs a link MTU of 4176", "is 1500", "at most 1024")
	run(t, m, "ip link set "+rig.Interface+" mtu 335")
	wantRefusal(t, m, listen, "is 335", "at least 336", "ip link set net0 mtu")
	run(t, m, "ip link set "+rig.Interface+" mtu 336")
	if mtu := rig.StartDaemon(t, m, listen...).Counts().MTU; mtu != 256 {
		t.Errorf("the smallest link gives an MTU of %d", mtu)
	}
}
