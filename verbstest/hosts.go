package verbstest

import (
	"context"

	"github.com/softhca/softhca/internal/cluster"
)

// Hosts returns the names of the hosts that hca.Config.Fabric describes. Without that there is one.
func (f *Fabric) Hosts() []string { return f.cluster.Fabric.HostNames() }

// On returns the same fabric as one of its hosts sees it, in place of the first. The devices, ends,
// address, Config and Environ of the result are that host's:
//
//	a, b := fabric.On("host0").PairWith(fabric.On("host5"), nil)
func (f *Fabric) On(host string) *Fabric {
	f.t.Helper()
	name, err := f.cluster.Find(host)
	f.check(err)
	return &Fabric{daemon: f.daemon, on: name}
}

// hostName is never empty, since $HCAD_HOST, which that would stand for, is about another daemon.
func (f *Fabric) hostName() string {
	if f.on == "" {
		return f.cluster.Fabric.Hosts[0].Name
	}
	return f.on
}

// logPace says so if the daemon has not kept up with its fabric.
func (f *Fabric) logPace() {
	if !f.cluster.Emulated() {
		return
	}
	now, err := cluster.Ask(context.Background(), f.running.Socket())
	if f.check(err); now.Warning() != "" {
		f.t.Log("verbstest:", now.Warning())
	}
}
