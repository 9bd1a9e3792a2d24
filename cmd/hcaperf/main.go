// Hcaperf measures the latency and bandwidth of verbs between two processes.
package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
)

func main() {
	var o options
	root := &cobra.Command{
		Use:   "hcaperf [TEST...]",
		Short: "Measure the latency and bandwidth of verbs between two processes",
		Long: `Measure the latency and bandwidth of verbs between two processes, and check
the data that they move. With no TEST, run them all.

Tests: ` + strings.Join(testNames(), " ") + `
Under hcarun: ` + strings.Join(mpiTestNames(), " ") + `

Latency is one way, as half of a ping-pong, for writes and sends, and a round
trip for reads and atomics. hcaperf uses the daemon at $HCAD_SOCKET if that is
set, and otherwise starts a private one.

On a fabric the two ends are on different hosts, and times are on its clock.
Default sizes shrink to what takes a second under the slowdown. A row is marked
WRONG if the machine fell behind. With --fabric, or another flag that configures
a daemon, that is always a private one, and the tests of MPI need no hcarun.

Between two machines, run "hcaperf --serve ADDR" on one and "hcaperf --connect
ADDR" on the other. Only UDP port 4791 need be open. ADDR is HOST or HOST:PORT,
where PORT is one of rdma_cm, ` + defaultPort + ` by default. For --serve, HOST can also be
an interface or a subnet. The server takes one client after another, from
anywhere, until it is interrupted.`,
		Example: "  hcaperf\n  hcaperf send_bw --size 8 --json\n  hcaperf write_lat --all-sizes --path daemon --memory heap\n  hcaperf --serve eth0\n  hcaperf --connect 10.0.0.1 write_bw\n  hcarun -np 2 hcaperf mpi_lat mpi_bw\n" +
			"  hcaperf --fabric crossbar:hosts=2,link=qdr4x --slowdown 1000 send_lat --all-sizes",
		Args:      cobra.ArbitraryArgs,
		ValidArgs: append(testNames(), mpiTestNames()...),
		RunE:      o.run,
	}
	flags := root.Flags()
	flags.Var(&o.size, "size", "message size, such as 4096 or 64KiB (default 8 for latency, 1MiB for bandwidth)")
	flags.BoolVar(&o.allSizes, "all-sizes", false, "every power of two from 1 B to --size or else 64 MiB, and for latency the fit to T = latency + size / bandwidth")
	flags.StringVar(&o.path, "path", "direct", "the `lane` that requests take: direct (the poster executes them), daemon, or udp (two private daemons on loopback)")
	flags.IntVar(&o.link.MTU, "mtu", 0, "the path MTU in `bytes` of private daemons on UDP (default: the most that the link carries)")
	flags.Float64Var(&o.link.Loss, "loss", 0, "the `percent` of arriving packets that private daemons on UDP lose")
	flags.StringVar(&o.serve, "serve", "", "wait at this `address` for hcaperf --connect on other machines")
	flags.StringVar(&o.connect, "connect", "", "run the tests against hcaperf --serve at this `address`")
	flags.StringVar(&o.memory, "memory", "alloc", "the `kind` of region: alloc (AllocMR, shared) or heap (RegMR, private)")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "about how long to run each test, in real time; a fifth of it with --all-sizes")
	flags.IntVar(&o.iters, "iters", 0, "run exactly this `number` of iterations, in place of --duration")
	flags.IntVar(&o.window, "window", 256, "the greatest `number` of messages in flight in a bandwidth test")
	flags.IntVar(&o.postList, "post-list", 16, "the `number` of requests in one call of a bandwidth test, up to a quarter of the window")
	flags.StringVar(&o.transport, "type", "rc", "the `type` of queue pair: rc, uc (writes and sends) or ud (send_lat)")
	flags.BoolVar(&o.srq, "srq", false, "post receives to a shared receive queue")
	flags.BoolVar(&o.events, "events", false, "sleep on a completion channel, in place of polling")
	flags.IntVar(&o.idleQPs, "idle-qps", 0, "connect this `number` of further queue pairs, use each once, and leave them idle")
	flags.BoolVar(&o.json, "json", false, "print one JSON object a line, for each test")
	flags.StringSliceVar(&o.hosts, "hosts", nil, "the fabric's two `hosts` to measure between, such as host0,host5 (default: its first two)")
	o.emulation.Define(root)
	root.AddCommand(&cobra.Command{
		Use: workerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return work(cmd.Context()) },
	}, &cobra.Command{
		Use: daemonCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return serveLoopback(cmd.Context()) },
	})
	root.SetHelpCommand(&cobra.Command{Hidden: true})
	cli.Main(root)
}

func (o *options) run(cmd *cobra.Command, names []string) error {
	if o.sized, o.timed = cmd.Flags().Changed("size"), cmd.Flags().Changed("duration"); o.allSizes && !o.timed {
		o.duration /= 5
	}
	if slices.ContainsFunc(names, isMPITest) {
		return o.runMPI(cmd, names)
	}
	ctx, stop := catchSignals(cmd.Context())
	defer stop()
	if err := o.checkRole(cmd, names); err != nil {
		return err
	}
	_, err := o.jobs(names) // to refuse them early; their sizes depend on the daemon
	switch out := newPrinter(o, cmd.OutOrStdout(), cmd.ErrOrStderr()); {
	case err != nil:
		return err
	case o.serve != "":
		return serve(ctx, o, cmd.OutOrStdout())
	case o.connect != "":
		err = visit(ctx, o, names, out)
	default:
		err = coordinate(ctx, o, names, out)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func catchSignals(ctx context.Context) (context.Context, context.CancelFunc) {
	// Writes to a broken pipe then fail, which leaves time to clean up, and keeps the reason why a worker has gone.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ending := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		ending = append(ending, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, ending...)
}

// checkRole refuses the flags that --serve and --connect would ignore.
func (o *options) checkRole(cmd *cobra.Command, names []string) error {
	given, others := cmd.Flags().Changed, cmd.Flags().NFlag()+len(names)
	for _, name := range []string{"serve", "mtu", "loss"} {
		if given(name) {
			others--
		}
	}
	o.serve, o.connect = strings.TrimSpace(o.serve), strings.TrimSpace(o.connect)
	switch {
	case given("serve") && o.serve == "" || given("connect") && o.connect == "":
		return cli.Usage("the address is empty; give HOST or HOST:PORT")
	case o.serve != "" && others > 0:
		return cli.Usage("--serve takes only --mtu and --loss; give the tests and their flags to --connect, on the other machine")
	case o.connect != "" && given("path") && !strings.EqualFold(o.path, "udp"):
		return cli.Usage("--connect takes the path to the other machine; leave --path out")
	case o.serve != "" || o.connect != "":
		o.path = "udp"
	}
	return nil
}
