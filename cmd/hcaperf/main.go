// Hcaperf measures the latency and bandwidth of verbs between two processes.
package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/rules"
)

const (
	latencySize   = 8
	bandwidthSize = 1 << 20
	largestOfAll  = 64 << 20
	maxWindow     = 4096
)

type options struct {
	size, iters, window int
	allSizes, json      bool
	path, memory        string
	duration            time.Duration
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
	flags.IntVar(&o.size, "size", 0, "message size in `bytes` (default 8 for latency, 1048576 for bandwidth)")
	flags.BoolVar(&o.allSizes, "all-sizes", false, "every power of two from 1 B to 64 MiB")
	flags.StringVar(&o.path, "path", "direct", "who executes requests: direct (the poster) or daemon")
	flags.StringVar(&o.memory, "memory", "alloc", "the kind of region: alloc (AllocMR) or heap (RegMR)")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "about how long to run each test; a fifth of it with --all-sizes")
	flags.IntVar(&o.iters, "iters", 0, "run exactly this many iterations, in place of --duration")
	flags.IntVar(&o.window, "window", 256, "the most messages in flight in a bandwidth test")
	flags.BoolVar(&o.json, "json", false, "print a JSON object on a line for each test")
	root.AddCommand(&cobra.Command{
		Use: workerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return work(cmd.Context()) },
	})
	root.SetHelpCommand(&cobra.Command{Hidden: true})
	cli.Main(root)
}

// job is one test at one size.
type job struct {
	Test          string
	Size          int
	Iters, Window int
	Duration      time.Duration
	Heap          bool
	Crowded       bool // the daemon executes requests, and needs one of the cores
}

func (o *options) check(sized bool) error {
	switch {
	case o.path != "direct" && o.path != "daemon":
		return cli.Usage("--path is %q; it must be direct or daemon", o.path)
	case o.memory != "alloc" && o.memory != "heap":
		return cli.Usage("--memory is %q; it must be alloc or heap", o.memory)
	case sized && o.allSizes:
		return cli.Usage("give either --size or --all-sizes")
	case sized && (o.size < 1 || o.size > rules.MaxMessage):
		return cli.Usage("--size is %d; it must be 1 to %d", o.size, rules.MaxMessage)
	case o.window < 1 || o.window > maxWindow:
		return cli.Usage("--window is %d; it must be 1 to %d", o.window, maxWindow)
	case o.iters < 0 || o.duration <= 0:
		return cli.Usage("--iters and --duration must be positive")
	}
	return nil
}

func (o *options) jobs(names []string, sized bool) ([]job, error) {
	if err := o.check(sized); err != nil {
		return nil, err
	}
	if len(names) == 0 {
		names = testNames()
	}
	var jobs []job
	for _, name := range names {
		t := findTest(name)
		if t == nil {
			return nil, cli.Usage("there is no test %q; the tests are %s", name, strings.Join(testNames(), " "))
		}
		for _, size := range o.sizes(t, sized) {
			jobs = append(jobs, job{name, size, o.iters, o.window, o.duration, o.memory == "heap", o.path == "daemon"})
		}
	}
	return jobs, nil
}

func (o *options) sizes(t *test, sized bool) (sizes []int) {
	switch {
	case t.atomic:
		return []int{rules.AtomicSize}
	case sized:
		return []int{o.size}
	case o.allSizes:
		for size := 1; size <= largestOfAll; size *= 2 {
			sizes = append(sizes, size)
		}
		return sizes
	case t.figure == bandwidth:
		return []int{bandwidthSize}
	}
	return []int{latencySize}
}

// figure is what a test's time for one iteration means.
type figure int

const (
	oneWay figure = iota
	roundTrip
	bandwidth
)

// A role runs n iterations at one end.
type role func(l *link, n int) error

type test struct {
	name              string
	figure            figure
	initiator, target role // the target of a one-sided test has nothing to do
	// filled says whose inbox must hold the other's data at the end.
	filled side
	atomic bool
	slots  bool // each message in flight has buffers of its own
}

var tests = []test{
	{name: "write_lat", figure: oneWay, initiator: writePing, target: writePong, filled: initiator | target},
	{name: "write_bw", figure: bandwidth, initiator: writeStream, filled: target},
	{name: "read_lat", figure: roundTrip, initiator: readEach, filled: initiator},
	{name: "read_bw", figure: bandwidth, initiator: readStream, filled: initiator},
	{name: "send_lat", figure: oneWay, initiator: sendPing, target: sendPong, filled: initiator | target},
	{name: "send_bw", figure: bandwidth, initiator: sendStream, target: receiveStream, filled: target, slots: true},
	{name: "atomic_lat", figure: roundTrip, initiator: fetchAddEach, atomic: true},
}

func testNames() (names []string) {
	for _, t := range tests {
		names = append(names, t.name)
	}
	return names
}

func findTest(name string) *test {
	if i := slices.Index(testNames(), name); i >= 0 {
		return &tests[i]
	}
	return nil
}

func (j job) String() string { return fmt.Sprintf("%s at %d B", j.Test, j.Size) }
