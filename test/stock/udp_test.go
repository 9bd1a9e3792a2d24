//go:build linux

package stock

import (
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

// twoUsers returns users of two machines, whose daemons speak RoCEv2.
func twoUsers(t *testing.T) (near, far *rig.Account) {
	t.Helper()
	a, b := rig.Network(t, 1500)
	return rig.NewAccount(t, a, "--listen", a.IPv4.String()), rig.NewAccount(t, b, "--listen", b.IPv4.String())
}

func TestRpingOverUDP(t *testing.T) {
	need(t, "rping")
	near, far := twoUsers(t)
	server := start(t, far, "rping -s -V -C 5 -S 9000")
	awaitListener(t, far, server)
	wantWords(t, succeed(t, start(t, near, "rping -c -V -v -C 5 -S 9000 -a "+far.Machine.IPv4.String())), "rdma-ping-4:")
	succeed(t, server)
	wantCarried(t, near, 5*9000, 5*9000)
	wantCarried(t, far, 5*9000, 5*9000)
}

func TestPerftestOverUDP(t *testing.T) {
	need(t, "ib_write_bw")
	near, far := twoUsers(t)
	line := perftest("ib_write_bw", "-s 1048576")
	server := start(t, far, line)
	far.AwaitTCP(server, exchangePort)
	bytes := wantRows(t, succeed(t, start(t, near, line+far.Machine.IPv4.String())), 1<<20)
	succeed(t, server)
	wantCarried(t, near, bytes, 0)
	wantCarried(t, far, 0, bytes)
}
