package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

const ranksPerDevice = 128

// private is a job's own daemon, and the devices of its ranks.
type private struct {
	host   *hca.Daemon
	opened []*verbs.Device
	dealt  []*verbs.Device // as Config.Devices
	// unheard says that it has a fabric, and no log in which to say that it is behind.
	unheard bool
	strict  bool
}

func startPrivate(ctx context.Context, ranks int, cfg Config) (*private, error) {
	host, err := hca.Start(cfg.Daemon)
	if err != nil {
		return nil, fmt.Errorf("mpi: %w", err)
	}
	p := &private{host: host, strict: cfg.Daemon != nil && cfg.Daemon.Strict}
	if err := p.deal(ctx, ranks, cfg); err != nil {
		_ = p.close()
		return nil, fmt.Errorf("mpi: %w", err)
	}
	return p, nil
}

// deal always names the host, since $HCAD_HOST is about another daemon.
func (p *private) deal(ctx context.Context, ranks int, cfg Config) error {
	c, err := cluster.Ask(ctx, p.host.Socket())
	if err != nil {
		return err
	}
	hosts, err := c.Place(ranks, cfg.MachineFile)
	if err != nil {
		return err
	}
	latest, placed := map[string]*verbs.Device{}, map[string]int{}
	for _, host := range hosts {
		if placed[host]%ranksPerDevice == 0 {
			if latest[host], err = verbs.Open(ctx, "", &verbs.Config{Socket: p.host.Socket(), Host: host}); err != nil {
				return err
			}
			p.opened = append(p.opened, latest[host])
		}
		placed[host]++
		p.dealt = append(p.dealt, latest[host])
	}
	if !c.Emulated() {
		p.dealt = p.opened
	}
	p.unheard = c.Emulated() && cfg.Daemon.Logger == nil
	return nil
}

func (p *private) close() (err error) {
	if p.unheard {
		if c, err := cluster.Ask(context.Background(), p.host.Socket()); err == nil && c.Warning() != "" {
			_, _ = fmt.Fprintln(os.Stderr, "mpi:", c.Warning())
		}
	}
	for _, device := range p.opened {
		err = errors.Join(err, device.Close())
	}
	if p.strict {
		if found := ctl.CheckFindings(context.Background(), p.host.Socket()); found != nil {
			err = errors.Join(err, fmt.Errorf("mpi: %w", found))
		}
	}
	return errors.Join(err, p.host.Close())
}
