//go:build linux

package roce

import (
	"net/netip"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// Each wait for an answer that never comes takes all of its time-out.
const brief, patient = "1500ms", "30s"

func startPing(t *testing.T, from *rig.Daemon, timeout, host string) *rig.Process {
	return rig.Start(t, from.Client("cmd/hcactl", "ping", "--timeout", timeout, host))
}

func wantOutcome(t *testing.T, p *rig.Process, status int, words ...string) {
	t.Helper()
	if got := p.AwaitExit(); got != status {
		t.Errorf("the exit status is %d, want %d", got, status)
	}
	wantWords(t, p.Written(), words...)
}

func TestPingOnLoopback(t *testing.T) {
	a, b, smaller := startHost(t), startHost(t), startHost(t, "--mtu", "1024")
	ping := func(from *rig.Daemon, host netip.Addr, status int, words ...string) {
		t.Helper()
		wantOutcome(t, startPing(t, from, patient, host.String()), status, words...)
	}
	ping(a.Daemon, b.address, 0, "open in both directions", "usable MTU is 4096")
	ping(a.Daemon, a.address, 0, "own address")
	ping(a.Daemon, udp.RandomLoopback(), 1, "nothing listens", "hcad --listen")
	ping(a.Daemon, smaller.address, 1, "4096 here and 1024 there", "--mtu 1024")
	ping(smaller.Daemon, a.address, 1, "1024 here and 4096 there", "--mtu 1024")
	ping(a.Daemon, netip.IPv6Loopback(), 1, "both must be IPv4 addresses or both IPv6")
	ping(rig.StartDaemon(t, rig.Machine{}), a.address, 1, "start it with --listen")
	wantOutcome(t, startPing(t, a.Daemon, patient, b.address.String()+":7471"), 2, "give only the host, "+b.address.String())
}

func TestPingAndAllow(t *testing.T) {
	t.Parallel()
	a, closed := startHost(t), startHost(t, "--allow", "127.0.0.1")
	wantOutcome(t, startPing(t, closed.Daemon, patient, a.address.String()), 1, "add that to its --allow")
	wantOutcome(t, startPing(t, a.Daemon, brief, closed.address.String()), 1, "--allow leaves "+a.address.String()+" out")
}

func TestPingFindsAnAdapter(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	p := newPeer(t, h.address, asAdapter)
	ping := startPing(t, h.Daemon, "3s", p.address.String())
	var lookup wire.CM
	for lookup.Parse(p.next().payload) != nil { // it ignores probes
		continue
	}
	p.sendCM(&wire.CM{Kind: wire.SIDRRep, Transaction: lookup.Transaction, LocalID: lookup.LocalID, Reason: 1})
	wantOutcome(t, ping, 0, "open in both directions", "it is not hcad")
}

func TestPingBetweenMachines(t *testing.T) {
	const (
		here, there = 0, 1
		port        = "udp dport 4791 "
		oneWay      = "gets this machine's packets, but its own do not reach UDP port 4791"
	)
	for name, c := range map[string]struct {
		machine    int
		hook, rule string
		words      []string
	}{
		"dropped on the way out":     {here, "output", port + "drop", []string{"this machine's firewall", "let UDP port 4791 out"}},
		"rejected on the way out":    {here, "output", port + "reject", []string{"this machine's firewall", "let UDP port 4791 out"}},
		"dropped there":              {there, "input", port + "drop", []string{"a firewall drops UDP port 4791 on the way there"}},
		"rejected there":             {there, "input", port + "reject", []string{"or a firewall there rejects it"}},
		"prohibited there":           {there, "input", port + "reject with icmpx admin-prohibited", []string{"rejects UDP port 4791; open that port"}},
		"answer dropped there":       {there, "output", port + "drop", []string{oneWay}},
		"answer dropped here":        {here, "input", port + "drop", []string{oneWay}},
		"answer rejected here":       {here, "input", port + "reject", []string{oneWay}},
		"only replies let in here":   {here, "input", "meta l4proto udp ct state new drop", []string{oneWay}},
		"long packets lost":          {there, "input", "meta length > 1500 drop", []string{"usable MTU is 1024", "--mtu 1024"}},
		"long answers lost":          {here, "input", "meta length > 3000 drop", []string{"usable MTU is 2048", "--mtu 2048"}},
		"only other traffic dropped": {there, "input", "udp dport 4792 drop", nil},
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && c.words != nil && c.hook == "input" {
				t.Skip("it waits for time-outs")
			}
			t.Parallel()
			var m [2]rig.Machine
			m[here], m[there] = rig.Network(t, 9000)
			m[c.machine].Firewall(t, c.hook, c.rule)
			status, words := 1, c.words
			if words == nil {
				status, words = 0, []string{"open in both directions", "usable MTU is 4096"}
			}
			v4, v6 := startHostOn(t, m[here], m[here].IPv4), startHostOn(t, m[here], m[here].IPv6)
			rig.StartDaemon(t, m[there], "--listen", m[there].IPv4.String()+","+m[there].IPv6.String())
			for _, p := range []*rig.Process{
				startPing(t, v4.Daemon, brief, m[there].IPv4.String()), startPing(t, v6.Daemon, brief, "["+m[there].IPv6.String()+"]"),
			} {
				wantOutcome(t, p, status, words...)
			}
		})
	}
}

func TestPingWithoutARoute(t *testing.T) {
	m, _ := rig.Network(t, 1500)
	wantOutcome(t, startPing(t, startHostOn(t, m, m.IPv4).Daemon, patient, "203.0.113.1"), 1, "cannot be reached", "check the address, the route")
}
