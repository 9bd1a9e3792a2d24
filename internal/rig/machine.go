//go:build linux

package rig

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
)

// Machine is a network namespace. Its zero value is the test's own, where only loopback may be used.
type Machine struct {
	Namespace  string
	IPv4, IPv6 netip.Addr // on Interface
}

// Interface joins the two machines of a Network.
const Interface = "net0"

// Network returns two machines on one link, which has no way out. They last until the test ends.
func Network(t testing.TB, linkMTU int) (a, b Machine) {
	t.Helper()
	NeedRoot(t, "make network namespaces")
	NeedTools(t, "ip")
	ip := func(format string, args ...any) {
		Run(t, exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...))
	}
	machines := []*Machine{&a, &b}
	for i, m := range machines {
		m.Namespace = fmt.Sprintf("softhca-%x", rand.Uint64())
		m.IPv4, m.IPv6 = netip.AddrFrom4([4]byte{198, 51, 100, byte(i + 1)}), netip.MustParseAddr(fmt.Sprint("2001:db8::", i+1))
		ip("netns add %s", m.Namespace)
		t.Cleanup(func() { ip("netns delete %s", m.Namespace) })
	}
	ip("link add %s netns %s mtu %d type veth peer %[1]s netns %[4]s mtu %[3]d", Interface, a.Namespace, linkMTU, b.Namespace)
	for _, m := range machines {
		ip("-n %s link set lo up", m.Namespace)
		ip("-n %s link set %s addrgenmode none up", m.Namespace, Interface)
		ip("-n %s address add %v/24 dev %s", m.Namespace, m.IPv4, Interface)
		if linkMTU >= leastIPv6MTU {
			ip("-n %s address add %v/64 dev %s nodad", m.Namespace, m.IPv6, Interface)
		}
	}
	for _, m := range machines {
		Eventually(t, "the link to come up", func() bool { return strings.Contains(Run(t, m.Command("ip", "link", "show", Interface)), "state UP") })
	}
	return a, b
}

const leastIPv6MTU = 1280

// Command returns one that runs on the machine.
func (m Machine) Command(name string, args ...string) *exec.Cmd {
	if m.Namespace == "" {
		return exec.Command(name, args...)
	}
	return exec.Command("ip", append([]string{"netns", "exec", m.Namespace, name}, args...)...)
}

// Firewall replaces the machine's nftables rules with some for one hook, such as "input".
func (m Machine) Firewall(t testing.TB, hook string, rules ...string) {
	t.Helper()
	NeedTools(t, "nft")
	if m.Namespace == "" {
		t.Fatal("a firewall needs a machine of the test's own")
	}
	cmd := m.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf("flush ruleset\ntable inet rig {\nchain rig {\ntype filter hook %s priority 0\n%s\n}\n}\n",
		hook, strings.Join(rules, "\n")))
	Run(t, cmd)
}
