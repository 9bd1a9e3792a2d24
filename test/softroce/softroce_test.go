//go:build linux

package softroce

import (
	"context"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

func TestMain(m *testing.M) { rig.Main(m) }

// link is a daemon and the guest, on one version of IP.
type link struct {
	addresses
	system *guest
	daemon *rig.Daemon
	device *verbs.Device
	peer   *peer
}

// TestSoftRoCE holds all the tests, so that the guest boots once.
func TestSoftRoCE(t *testing.T) {
	if testing.Short() {
		t.Skip("it boots a virtual machine")
	}
	g := boot(t)
	t.Run("IPv4", func(t *testing.T) {
		l := newLink(t, g, ipv4)
		defer l.wantNoBadPackets(t)
		l.inBothRoles(t, "RC", testReliable)
		l.inBothRoles(t, "UC", testUnreliable)
		l.inBothRoles(t, "UD", testDatagrams)
		l.inBothRoles(t, "atomics", testAtomics)
		l.inBothRoles(t, "path MTUs", testPathMTUs)
		l.inBothRoles(t, "pipeline", testPipeline)
		l.inBothRoles(t, "loss", testLoss)
		l.inBothRoles(t, "RNR recovers", testRNRRecovers)
		l.inBothRoles(t, "RNR exhausted", testRNRExhausted)
		l.inBothRoles(t, "remote access error", testRemoteAccessError)
		l.run(t, "rping client", testRpingClient)
		l.run(t, "rping server", testRpingServer)
		l.run(t, "udaddy client", testUdaddyClient)
		l.run(t, "udaddy server", testUdaddyServer)
		t.Run("no listener here", func(t *testing.T) { testNoListenerHere(t, l) })
		t.Run("no listener there", func(t *testing.T) { testNoListenerThere(t, l) })
		t.Run("ping", func(t *testing.T) { testPing(t, l) })
	})
	// Only the envelope and the addresses differ, so a few tests will do.
	t.Run("IPv6", func(t *testing.T) {
		l := newLink(t, g, ipv6)
		defer l.wantNoBadPackets(t)
		l.inBothRoles(t, "UD", testDatagrams)
		l.inBothRoles(t, "pipeline", testPipeline)
		l.run(t, "rping client", testRpingClient)
		l.run(t, "rping server", testRpingServer)
	})
}

func newLink(t *testing.T, g *guest, at addresses) *link {
	l := &link{addresses: at, system: g, daemon: rig.StartDaemon(t, g.host, "--listen", at.host.String())}
	var err error
	l.device, err = verbs.Open(t.Context(), "", l.daemon.Config())
	rig.Check(t, err)
	t.Cleanup(func() { _ = l.device.Close() })
	l.peer = startPeer(t, g, at.host)
	return l
}

// wantNoBadPackets checks that the daemon has found no fault with anything that Soft-RoCE sent.
func (l *link) wantNoBadPackets(t *testing.T) {
	counts := l.daemon.Counts()
	for _, cause := range []string{"bad_icrc", "runt", "malformed", "wrong_source", "bad_pkey", "bad_qkey"} {
		if n, counted := counts.Drops[cause]; n > 0 || !counted {
			t.Errorf("drops for %s: %d (counted: %v)", cause, n, counted)
		}
	}
	if t.Failed() {
		t.Logf("the daemon's counts: %+v", counts)
	}
}

// run runs a test whose packets must pass through the daemon's port.
func (l *link) run(t *testing.T, name string, test func(*testing.T, *link)) {
	t.Run(name, func(t *testing.T) {
		before := l.daemon.Counts()
		test(t, l)
		if after := l.daemon.Counts(); after.PacketsSent == before.PacketsSent && after.PacketsReceived == before.PacketsReceived {
			t.Error("the daemon has counted no packet")
		}
	})
}

func (l *link) inBothRoles(t *testing.T, name string, test func(*testing.T, roles)) {
	l.run(t, name+"/softhca requests", func(t *testing.T, l *link) { test(t, roles{l, true}) })
	l.run(t, name+"/softhca responds", func(t *testing.T, l *link) { test(t, roles{l, false}) })
}

// patiently bounds one wait.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

func wantWords(t *testing.T, output string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(output, w) {
			t.Errorf("%.100q is missing from:\n%.1000s", w, output)
		}
	}
}

func testPing(t *testing.T, l *link) {
	// hcactl only asks the daemon, which is inside the namespace, to send.
	output := rig.Run(t, l.daemon.Client("cmd/hcactl", "ping", l.guest.String()))
	wantWords(t, output, "open in both directions", "it is not hcad")
}
