// Package cluster is what the front ends share about a running daemon's fabric: which
// hosts a job's ranks go on, and what its slowdown means for real time.
package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fabric"
)

// Cluster is a daemon's fabric, as it was when asked.
type Cluster struct{ fabric.Status }

// Ask returns that of the daemon at socket.
func Ask(ctx context.Context, socket string) (*Cluster, error) {
	c := new(Cluster)
	if err := ctl.Ask(ctx, socket, ctl.OpFabric, nil, &c.Status); err != nil {
		return nil, err
	}
	return c, nil
}

// Emulated reports whether the daemon was given a fabric. Otherwise it has one host.
func (c *Cluster) Emulated() bool { return c.Fabric.Name != "" }

// Find returns the fabric's own spelling of a host's name.
func (c *Cluster) Find(name string) (string, error) {
	host, err := c.Fabric.FindHost(name)
	switch {
	case err == nil:
		return c.Fabric.Hosts[host].Name, nil
	case c.Emulated():
		return "", err
	}
	return "", errs.Invalid("there is no host %.64q, since the daemon has no fabric", name)
}

// Place returns the host of each rank: by a machine file or, if that is empty, one on each in turn.
func (c *Cluster) Place(ranks int, machineFile string) ([]string, error) {
	names, hosts := c.Fabric.HostNames(), make([]string, ranks)
	if machineFile == "" {
		for rank := range hosts {
			hosts[rank] = names[rank%len(names)]
		}
		return hosts, nil
	}
	if !c.Emulated() {
		return nil, errs.Invalid("a machine file places ranks on the hosts of a fabric, and the daemon has none; " +
			"give it one, such as crossbar:hosts=4, or use MPICH's mpiexec for real machines")
	}
	machines, err := fabric.ReadMachines(machineFile, c.Fabric)
	if err != nil {
		return nil, err
	}
	places, err := machines.Place(ranks)
	if err != nil {
		return nil, err
	}
	for rank, host := range places {
		hosts[rank] = names[host]
	}
	return hosts, nil
}

// Warning returns what to tell a user if the daemon has not kept up since it started, and otherwise nothing.
func (c *Cluster) Warning() string {
	if !c.Emulated() || !c.Pace.Behind() {
		return ""
	}
	return fmt.Sprintf("the daemon did not keep up with its fabric, so times measured on it are too long; a slowdown of %d would do", c.Pace.Enough(c.Slowdown))
}

// Stretch lengthens a limit in real time, so that on a slowed clock it is at least a thousandth
// as long. That is still ample on a fabric, and unlike the whole slowdown can be waited for.
func Stretch(limit time.Duration, slowdown int) time.Duration {
	return limit * time.Duration(max(1, (slowdown+999)/1000))
}
