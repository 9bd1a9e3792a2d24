//go:build linux

// Package frameworks runs Debian's UCX, libfabric and Open MPI on the C libraries. Each of them
// can do without RDMA and not say so, so every test asks the daemons what they carried.
package frameworks

import (
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// fabric has the accounts at its two ends, which on InfiniBand are one.
type fabric struct{ server, client *rig.Account }

func infiniBand(t *testing.T) fabric {
	machine, _ := rig.Network(t, 1500)
	user := rig.NewAccount(t, machine)
	return fabric{user, user}
}

func roce(t *testing.T) fabric {
	a, b := rig.Network(t, 1500)
	return fabric{rig.NewAccount(t, a, "--listen", a.IPv4.String()), rig.NewAccount(t, b, "--listen", b.IPv4.String())}
}

func need(t *testing.T, tools ...string) {
	t.Helper()
	if testing.Short() {
		t.Skip("these programs are slow to start")
	}
	rig.NeedTools(t, tools...)
}

func onEachFabric(t *testing.T, test func(*testing.T, fabric)) {
	t.Run("InfiniBand", func(t *testing.T) { test(t, infiniBand(t)) })
	t.Run("RoCE", func(t *testing.T) { test(t, roce(t)) })
}

func (f fabric) accounts() []*rig.Account { return slices.Compact([]*rig.Account{f.server, f.client}) }

// traffic counts the bytes of payloads, which atomics lack.
type traffic struct{ packets, bytes int }

func (f fabric) received(t *testing.T) (sum traffic) {
	t.Helper()
	for _, account := range f.accounts() {
		counts := account.Counts()
		sum.packets += int(counts.PacketsReceived)
		sum.bytes += int(counts.BytesReceived)
		for status, n := range counts.CompletionErrors {
			if n > 0 && !comesOfClosing(account, status, n) {
				t.Errorf("%d requests have ended in %s: %v", n, status, account.Errors())
			}
		}
	}
	return sum
}

func comesOfClosing(account *rig.Account, status string, count uint64) bool {
	switch status {
	case "wr_flush_err":
		return true
	case "retry_exc_err":
		return count <= sentToDestroyedQPs(account.Errors())
	}
	return false
}

// sentToDestroyedQPs counts the retry errors of QPs whose peer the daemon knew to be gone.
func sentToDestroyedQPs(explained []ctl.ErrorReport) (count uint64) {
	for _, e := range explained {
		if e.Kind == ctl.FailedQP && strings.Contains(e.Why, "never acknowledged") && strings.Contains(e.Why, "has no qp") {
			count += uint64(e.Count)
		}
	}
	return count
}

// carries checks that the ports receive, during run, at least what it returns.
func (f fabric) carries(t *testing.T, run func() traffic) {
	t.Helper()
	before := f.received(t)
	least := run()
	after := f.received(t)
	if got := (traffic{after.packets - before.packets, after.bytes - before.bytes}); got.packets < least.packets || got.bytes < least.bytes {
		t.Errorf("the daemons carried %+v, and the program moved at least %+v", got, least)
	}
}

// pair runs a server that listens on a TCP port, and then the same command with the server's address.
func (f fabric) pair(t *testing.T, port int, program string, args ...string) {
	t.Helper()
	server := rig.Start(t, f.server.Command(program, args...))
	f.server.AwaitTCP(server, port)
	client := rig.Start(t, f.client.Command(program, append(args, f.server.Machine.IPv4.String())...))
	succeeds(t, client)
	succeeds(t, server)
}

func succeeds(t *testing.T, p *rig.Process) {
	t.Helper()
	if status := p.AwaitExit(); status != 0 {
		t.Fatalf("%v ended with status %d", p.Cmd, status)
	}
}
