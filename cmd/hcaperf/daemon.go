package main

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/udp"
)

const daemonCommand = "daemon"

// linkOptions describe the network as a private daemon meets it.
type linkOptions struct {
	MTU  int
	Loss float64 // in percent
}

func (o linkOptions) startHost(ctx context.Context, at netip.Addr) (*hca.Daemon, error) {
	host, err := hca.Start(&hca.Config{Listen: []string{at.String()}, MTU: o.MTU})
	if err != nil {
		return nil, err
	}
	if err := ctl.SetLinkMishaps(ctx, host.Socket(), "", 1, ctl.Mishaps{Seed: rand.Uint64(), Loss: o.Loss / 100}); err != nil {
		_ = host.Close()
		return nil, err
	}
	return host, nil
}

// serveLoopback is a daemon on a loopback address of its own. It reads its options, answers
// with an outcome, and lasts until its input ends.
func serveLoopback(ctx context.Context) error {
	signal.Ignore(os.Interrupt, syscall.SIGHUP, syscall.SIGTERM) // these may go to all of hcaperf
	var o linkOptions
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	host, err := o.startHost(ctx, udp.RandomLoopback())
	if err != nil {
		return json.NewEncoder(os.Stdout).Encode(outcome{Failure: err.Error()})
	}
	defer host.Close()
	if err := json.NewEncoder(os.Stdout).Encode(outcome{Socket: host.Socket()}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
