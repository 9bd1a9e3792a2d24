package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
)

// placement is the flags of "hcad exec" that put its command on a host. Unlike the daemon's, they may differ among ranks.
type placement struct{ host, machineFile cli.Text }

func (p *placement) define(cmd *cobra.Command) {
	cmd.Flags().Var(&p.host, "host", "run the command on the fabric's host of this `name` (default: $HCAD_HOST, else the first, or a rank's own)")
	cmd.Flags().Var(&p.machineFile, "machinefile", "under an MPI launcher, put ranks on the fabric's hosts as this `file` says")
	cmd.MarkFlagsMutuallyExclusive("host", "machinefile")
}

// apply sets $HCAD_HOST for the command, or refuses a host that the daemon at socket lacks.
func (p *placement) apply(opts *options, socket string) error {
	if opts.emulation.Fabric == "" && ctl.Host(string(p.host)) == "" && p.machineFile == "" {
		return nil
	}
	c, err := cluster.Ask(context.Background(), socket)
	if err != nil {
		return err
	}
	host, err := p.choose(c)
	if err != nil {
		return cli.Usage("%w", err)
	}
	return os.Setenv(ctl.HostVariable, host)
}

func (p *placement) choose(c *cluster.Cluster) (string, error) {
	if p.host != "" {
		return c.Find(string(p.host))
	}
	if name := ctl.Host(""); name != "" && p.machineFile == "" {
		host, err := c.Find(name)
		if err != nil {
			err = fmt.Errorf("%w; correct or unset $%s", err, ctl.HostVariable)
		}
		return host, err
	}
	rank, err := strconv.ParseUint(os.Getenv(pmi.RankVariable), 10, 20)
	switch {
	case err != nil && p.machineFile != "":
		return "", errors.New(`--machinefile places ranks, and no launcher has set $PMI_RANK; use --host, or "hcarun -machinefile"`)
	case err != nil:
		return "", nil
	}
	// With the whole job, all ranks refuse a file that is too small for it.
	size, err := strconv.ParseUint(os.Getenv(pmi.SizeVariable), 10, 20)
	if err != nil || size <= rank {
		size = rank + 1
	}
	hosts, err := c.Place(int(size), string(p.machineFile))
	if err != nil {
		return "", err
	}
	return hosts[rank], nil
}

// startForCommand is start for "hcad exec", whose command may well look at the wrong clock.
func (o *options) startForCommand(socket string, log *slog.Logger) (*daemon, error) {
	d, err := o.start(socket, log)
	if err == nil && o.emulation.Slowdown > 1 {
		log.Warn("only completion timestamps, hcaperf and Wtime of Go's mpi follow the fabric's clock; other programs' clocks do not, "+
			"so divide their times by the slowdown", "slowdown", o.emulation.Slowdown)
	}
	return d, err
}
