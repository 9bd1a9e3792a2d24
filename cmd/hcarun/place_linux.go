package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
)

// place chooses each rank's host, if the daemon at socket has a fabric.
func (j *job) place(opts options, socket string) error {
	c, err := cluster.Ask(context.Background(), socket)
	if opts.machineFile == "" && (err != nil || !c.Emulated()) {
		return nil // ranks that need the daemon will say what is wrong with it
	} else if err != nil {
		return err
	}
	if name := ctl.Host(""); name != "" && opts.machineFile == "" {
		if name, err = c.Find(name); err != nil {
			err = fmt.Errorf("%w; correct or unset $%s", err, ctl.HostVariable)
		}
		j.hosts = slices.Repeat([]string{name}, opts.ranks)
	} else {
		j.hosts, err = c.Place(opts.ranks, string(opts.machineFile))
	}
	if err != nil {
		return cli.Usage("%w", err)
	}
	j.server.Place(j.hosts)
	return nil
}

// describePlace sets the variables that say where a rank is.
func (j *job) describePlace(rank int) {
	if j.hosts == nil {
		j.variables[localRankVariable] = rank
		return
	}
	before, all := 0, 0
	for other, host := range j.hosts {
		if other == rank {
			before = all
		}
		if host == j.hosts[rank] {
			all++
		}
	}
	j.variables[ctl.HostVariable], j.variables[localRankVariable], j.variables[pmi.LocalSizeVariable] = j.hosts[rank], before, all
}
