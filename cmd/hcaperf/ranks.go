package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
)

func (o *options) runMPI(cmd *cobra.Command, names []string) error {
	others := cmd.Flags().NFlag()
	for _, name := range append([]string{"size", "all-sizes", "duration", "iters", "json", "hosts"}, cli.EmulationFlags...) {
		if cmd.Flags().Changed(name) {
			others--
		}
	}
	ownRanks := o.emulation.Emulates() || o.hosts != nil
	switch {
	case slices.ContainsFunc(names, func(name string) bool { return !isMPITest(name) }):
		return cli.Usage("the tests of MPI, %s, run under hcarun, and apart from the others", strings.Join(mpiTestNames(), " "))
	case others > 0:
		return cli.Usage("the tests of MPI take only --size, --all-sizes, --duration, --iters, --json, --hosts and the flags of a daemon")
	case ownRanks && os.Getenv(pmi.FDVariable) != "":
		return cli.Usage("the launcher chooses the daemon and the hosts; give it those flags, with -machinefile for --hosts, or run hcaperf without it")
	}
	if err := o.check(); err != nil {
		return err
	}
	ctx, out := context.WithoutCancel(cmd.Context()), newPrinter(o, cmd.OutOrStdout(), cmd.ErrOrStderr())
	if ownRanks {
		return o.runOwnRanks(ctx, names, out)
	}
	world, err := mpi.Init(ctx, nil)
	if err != nil {
		return err
	}
	if world.Size() < 2 {
		return errors.Join(cli.Usage("%s needs two ranks or more; run \"hcarun -np 2 hcaperf %[1]s\"", names[0]), world.Finalize())
	}
	if o.span, err = findRanksSpan(ctx, world); err != nil {
		return err
	}
	if err := o.playRank(ctx, world, names, out); err != nil {
		return err
	}
	return world.Finalize()
}

// findRanksSpan is findSpan between the first two ranks.
func findRanksSpan(ctx context.Context, world *mpi.Comm) (*span, error) {
	if devices, err := verbs.Devices(ctx, nil); err != nil || devices[0].Host == "" {
		return nil, err
	}
	var own [1][256]byte
	copy(own[0][:], world.ProcessorName())
	all := make([][256]byte, world.Size())
	if err := mpi.Allgather(world, own[:], all); err != nil {
		return nil, err
	}
	name := func(rank int) string { return strings.TrimRight(string(all[rank][:]), "\x00") }
	return findSpan(ctx, "", []string{name(0), name(1)})
}

// runOwnRanks needs no launcher: its two ranks are goroutines.
func (o *options) runOwnRanks(ctx context.Context, names []string, out *printer) (err error) {
	ctx, stop := catchSignals(ctx)
	defer stop()
	socket := os.Getenv(ctl.SocketVariable)
	if socket == "" || o.emulation.Emulates() {
		host, err := o.startDaemon()
		if err != nil {
			return err
		}
		defer host.Close()
		socket = host.Socket()
	}
	if o.span, err = findSpan(ctx, socket, o.hosts); err != nil {
		return err
	}
	var cfg mpi.Config
	for _, host := range o.span.ends() {
		device, err := verbs.Open(ctx, "", &verbs.Config{Socket: socket, Host: host})
		if err != nil {
			return err
		}
		defer device.Close()
		cfg.Devices = append(cfg.Devices, device)
	}
	return mpi.Run(ctx, 2, &cfg, func(world *mpi.Comm) error { return o.playRank(ctx, world, names, out) })
}

func (o *options) playRank(ctx context.Context, world *mpi.Comm, names []string, out *printer) error {
	for _, name := range names {
		t := &mpiTests[slices.Index(mpiTestNames(), name)]
		for _, size := range o.sizes(&test{figure: t.figure}) {
			if size%t.unit != 0 && o.sized && !o.allSizes {
				return cli.Usage("--size is %d, and %s needs a multiple of %d", size, name, t.unit)
			} else if size%t.unit != 0 {
				continue
			}
			seconds, needed, err := t.measure(ctx, world, size, o)
			if err == nil && world.Rank() == 0 {
				err = out.row(figures(name, t.figure, size, seconds), "mpi", needed)
			}
			if err != nil {
				return fmt.Errorf("%s at %d B: %w", name, size, err)
			}
		}
		if world.Rank() == 0 {
			if err := out.endTest(); err != nil {
				return err
			}
		}
	}
	return nil
}

// measure returns the seconds for a round, or for one message of a window. A tenth as many rounds warm up.
func (t *mpiTest) measure(ctx context.Context, world *mpi.Comm, size int, o *options) (seconds float64, needed int, err error) {
	window, duration, warm := mpiWindow, o.durationOf(t.figure), 4
	if s := o.span; s != nil {
		window = int(min(max(duration/max(s.transit(size), 1), 2), mpiWindow))
		duration, warm = duration/time.Duration(s.slowdown), 1
	}
	round, check, err := t.prepare(world, size, window)
	timed := func(rounds int) float64 {
		if err == nil {
			err = mpi.Barrier(world)
		}
		start := world.Wtime()
		for i := 0; i < rounds && err == nil; i++ {
			err = round()
		}
		return max(world.Wtime()-start, 1e-9)
	}
	rounds := []int{o.iters}
	for n := 1; rounds[0] == 0 && err == nil; n *= 4 {
		if elapsed := timed(n); elapsed >= duration.Seconds()/25 && n >= warm {
			rounds[0] = max(min(warm, 2), int(float64(n)*duration.Seconds()/elapsed))
		}
		err = errors.Join(err, mpi.Bcast(world, rounds, 0))
	}
	timed(max(rounds[0]/10, 1))
	last := func() (time.Duration, error) {
		all := timed(rounds[0])
		seconds = all / float64(rounds[0])
		return time.Duration(all * float64(time.Second)), err
	}
	if o.span != nil && world.Rank() == 0 {
		needed, err = paced(ctx, o.span.socket, last)
	} else {
		_, err = last()
	}
	if t.figure == bandwidth {
		seconds /= float64(window)
	}
	if err != nil {
		return 0, 0, err
	}
	return seconds, needed, check()
}
