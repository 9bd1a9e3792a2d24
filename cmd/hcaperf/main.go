// Hcaperf measures the latency and bandwidth of verbs between two processes.
package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/verbs"
)

const (
	latencySize   = 8
	bandwidthSize = 1 << 20
	largestOfAll  = 64 << 20
	maxWindow     = 4096
)

type options struct {
	size                             cli.Size
	iters, window, postList, idleQPs int
	allSizes, json, srq, events      bool
	path, memory, transport          string
	duration                         time.Duration
	link                             linkOptions
}

func main() {
	var o options
	root := &cobra.Command{
		Use:   "hcaperf [TEST...]",
		Short: "Measure the latency and bandwidth of verbs between two processes",
		Long: `Measure the latency and bandwidth of verbs between two processes, and check
the data that they move. With no TEST, run them all.

Tests: ` + strings.Join(testNames(), " ") + `

Latency is one way, as half of a ping-pong, for writes and sends, and a round
trip for reads and atomics. hcaperf uses the daemon at $HCAD_SOCKET if that is
set, and otherwise starts a private one.`,
		Example:   "  hcaperf\n  hcaperf send_bw --size 8 --json\n  hcaperf write_lat --all-sizes --path daemon --memory heap",
		Args:      cobra.ArbitraryArgs,
		ValidArgs: testNames(),
		RunE: func(cmd *cobra.Command, names []string) error {
			if o.allSizes && !cmd.Flags().Changed("duration") {
				o.duration /= 5
			}
			jobs, err := o.jobs(names, cmd.Flags().Changed("size"))
			if err != nil {
				return err
			}
			return coordinate(cmd.Context(), &o, jobs, newPrinter(&o, cmd.OutOrStdout(), cmd.ErrOrStderr()))
		},
	}
	flags := root.Flags()
	flags.Var(&o.size, "size", "message size, such as 4096 or 64KiB (default 8 for latency, 1MiB for bandwidth)")
	flags.BoolVar(&o.allSizes, "all-sizes", false, "every power of two from 1 B to 64 MiB")
	flags.StringVar(&o.path, "path", "direct", "how requests travel: direct (the poster executes them), daemon, or udp (two private daemons on loopback)")
	flags.IntVar(&o.link.MTU, "mtu", 0, "the path MTU in `bytes` of --path udp (default 4096)")
	flags.Float64Var(&o.link.Loss, "loss", 0, "the `percent` of packets that --path udp loses")
	flags.StringVar(&o.memory, "memory", "alloc", "the kind of region: alloc (AllocMR) or heap (RegMR)")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "about how long to run each test; a fifth of it with --all-sizes")
	flags.IntVar(&o.iters, "iters", 0, "run exactly this many iterations, in place of --duration")
	flags.IntVar(&o.window, "window", 256, "the most messages in flight in a bandwidth test")
	flags.IntVar(&o.postList, "post-list", 16, "requests in one call of a bandwidth test, up to a quarter of the window")
	flags.StringVar(&o.transport, "type", "rc", "the type of queue pair: rc, uc (writes and sends) or ud (send_lat)")
	flags.BoolVar(&o.srq, "srq", false, "post receives to a shared receive queue")
	flags.BoolVar(&o.events, "events", false, "sleep on a completion channel, in place of polling")
	flags.IntVar(&o.idleQPs, "idle-qps", 0, "connect this many more queue pairs, use each once, and leave them idle")
	flags.BoolVar(&o.json, "json", false, "print a JSON object on a line for each test")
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

// job is one test at one size.
type job struct {
	Test                    string
	Size                    int
	Iters, Window, PostList int
	Duration                time.Duration
	Type                    verbs.QPType
	IdleQPs                 int
	Heap, SRQ, Events       bool
	Crowded                 bool // the daemon executes requests, and needs one of the cores
}

var transports = map[string]verbs.QPType{"rc": verbs.RC, "uc": verbs.UC, "ud": verbs.UD}

func (o *options) check(sized bool) error {
	o.path, o.memory, o.transport = strings.ToLower(o.path), strings.ToLower(o.memory), strings.ToLower(o.transport)
	switch {
	case o.path != "direct" && o.path != "daemon" && o.path != "udp":
		return cli.Usage("--path is %q; it must be direct, daemon or udp", o.path)
	case o.path != "udp" && o.link != linkOptions{}:
		return cli.Usage("--mtu and --loss need --path udp")
	case !(o.link.Loss >= 0 && o.link.Loss < 100):
		return cli.Usage("--loss is %v; it must be at least 0, and below 100", o.link.Loss)
	case o.memory != "alloc" && o.memory != "heap":
		return cli.Usage("--memory is %q; it must be alloc or heap", o.memory)
	case transports[o.transport] == 0:
		return cli.Usage("--type is %q; it must be rc, uc or ud", o.transport)
	case o.idleQPs < 0 || o.idleQPs >= ring.MaxQPs:
		return cli.Usage("--idle-qps is %d; it must be 0 to %d", o.idleQPs, ring.MaxQPs-1)
	case sized && o.allSizes:
		return cli.Usage("give either --size or --all-sizes")
	case o.size > rules.MaxMessage:
		return cli.Usage("--size is %d; it must be 1 to %d", o.size, rules.MaxMessage)
	case o.window < 1 || o.window > maxWindow:
		return cli.Usage("--window is %d; it must be 1 to %d", o.window, maxWindow)
	case o.iters < 0 || o.duration <= 0 || o.postList < 1:
		return cli.Usage("--iters, --duration and --post-list must be positive")
	}
	return nil
}

func (o *options) jobs(names []string, sized bool) ([]job, error) {
	if err := o.check(sized); err != nil {
		return nil, err
	}
	kind := transports[o.transport]
	if len(names) == 0 {
		names = slices.DeleteFunc(testNames(), func(name string) bool { return kind > findTest(name).weakest })
	}
	var jobs []job
	for _, name := range names {
		t := findTest(name)
		if t == nil {
			return nil, cli.Usage("there is no test %q; the tests are %s", name, strings.Join(testNames(), " "))
		}
		if kind > t.weakest {
			return nil, cli.Usage("%s cannot run on %v queue pairs", name, kind)
		}
		for _, size := range o.sizes(t, sized) {
			jobs = append(jobs, job{
				Test: name, Size: size, Iters: o.iters, Window: o.window, PostList: o.postList,
				Duration: o.duration, Type: kind, IdleQPs: o.idleQPs,
				Heap: o.memory == "heap", SRQ: o.srq, Events: o.events, Crowded: o.path != "direct" || kind == verbs.UD,
			})
		}
	}
	return jobs, nil
}

func (o *options) sizes(t *test, sized bool) (sizes []int) {
	switch {
	case t.atomic:
		return []int{rules.AtomicSize}
	case sized:
		return []int{int(o.size)}
	case o.allSizes:
		largest := largestOfAll
		if transports[o.transport] == verbs.UD {
			largest = verbs.MTU4096.Bytes()
		}
		for size := 1; size <= largest; size *= 2 {
			sizes = append(sizes, size)
		}
		return sizes
	case t.figure == bandwidth:
		return []int{bandwidthSize}
	}
	return []int{latencySize}
}
