package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
	"github.com/softhca/softhca/verbs"
)

const (
	latencySize   = 8
	bandwidthSize = 1 << 20
	largestOfAll  = 64 << 20
	// largestServed bounds the memory that a stranger can make a server take, at four times as much.
	largestServed = 256 << 20
	maxWindow     = 4096
)

type options struct {
	size                             cli.Size
	iters, window, postList, idleQPs int
	allSizes, json, srq, events      bool
	path, memory, transport          string
	serve, connect                   string
	duration                         time.Duration
	link                             linkOptions
	emulation                        cli.Emulation
	hosts                            []string

	sized, timed bool  // --size and --duration have been given
	span         *span // nil without a fabric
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
	Crowded                 bool          // the daemon executes requests, and needs one of the cores
	Lossy                   bool          // packets can be lost within the daemon
	Transit                 time.Duration // the real time of a message on a fabric
}

// checkServed vets a job that has come from another machine.
func (j *job) checkServed() error {
	switch t := findTest(j.Test); {
	case t == nil:
		return fmt.Errorf("there is no test %.40q", j.Test)
	case j.Type < verbs.RC || j.Type > t.weakest || j.Type != verbs.RC && t.figure == bandwidth:
		return fmt.Errorf("%s cannot run on %v queue pairs", j.Test, j.Type)
	case j.Size < 1 || j.Size > largestServed || t.atomic && j.Size != rules.AtomicSize:
		return fmt.Errorf("%s cannot have a size of %d B", j.Test, j.Size)
	case j.Transit < 0 || j.Transit > 1<<58:
		return fmt.Errorf("a message cannot take %v", j.Transit)
	case j.Window < 1 || j.Window > maxWindow || j.PostList < 1 || j.IdleQPs < 0 || j.IdleQPs >= ring.MaxQPs:
		return fmt.Errorf("a window of %d, lists of %d or %d idle queue pairs are out of range", j.Window, j.PostList, j.IdleQPs)
	}
	return nil
}

var transports = map[string]verbs.QPType{"rc": verbs.RC, "uc": verbs.UC, "ud": verbs.UD}

func (o *options) check() error {
	o.path, o.memory, o.transport = strings.ToLower(o.path), strings.ToLower(o.memory), strings.ToLower(o.transport)
	switch {
	case o.path != "direct" && o.path != "daemon" && o.path != "udp":
		return cli.Usage("--path is %q; it must be direct, daemon or udp", o.path)
	case o.path != "udp" && o.link != linkOptions{}:
		return cli.Usage("--mtu and --loss need --path udp, --serve or --connect")
	case o.serve+o.connect != "" && o.link != linkOptions{} && os.Getenv(ctl.SocketVariable) != "":
		return cli.Usage("--mtu and --loss are for a private daemon; unset %s, or leave them out", ctl.SocketVariable)
	case o.path == "udp" && o.emulation.Emulates():
		return cli.Usage("--fabric, --slowdown, --fault, --seed and --strict are for one private daemon, so not for UDP; there, use --loss")
	case o.hosts != nil && (len(o.hosts) != 2 || o.path == "udp"):
		return cli.Usage("--hosts takes two hosts of one daemon's fabric, as in --hosts host0,host5")
	case o.connect != "" && o.size > largestServed:
		return cli.Usage("--size is %d; with --connect it must be 1 to %d", o.size, largestServed)
	case !(o.link.Loss >= 0 && o.link.Loss < 100):
		return cli.Usage("--loss is %v; it must be at least 0, and below 100", o.link.Loss)
	case o.memory != "alloc" && o.memory != "heap":
		return cli.Usage("--memory is %q; it must be alloc or heap", o.memory)
	case transports[o.transport] == 0:
		return cli.Usage("--type is %q; it must be rc, uc or ud", o.transport)
	case o.idleQPs < 0 || o.idleQPs >= ring.MaxQPs:
		return cli.Usage("--idle-qps is %d; it must be 0 to %d", o.idleQPs, ring.MaxQPs-1)
	case o.size > rules.MaxMessage:
		return cli.Usage("--size is %d; it must be 1 to %d", o.size, rules.MaxMessage)
	case o.window < 1 || o.window > maxWindow:
		return cli.Usage("--window is %d; it must be 1 to %d", o.window, maxWindow)
	case o.iters < 0 || o.duration <= 0 || o.postList < 1:
		return cli.Usage("--iters, --duration and --post-list must be positive")
	}
	return nil
}

func (o *options) jobs(names []string) ([]job, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	kind, emulated := transports[o.transport], o.span != nil || o.emulation.Emulates()
	overruns := func(t *test) bool {
		return (o.path == "udp" || len(o.emulation.Faults) > 0) && kind != verbs.RC && t.figure == bandwidth
	}
	if len(names) == 0 {
		names = slices.DeleteFunc(testNames(), func(name string) bool { return kind > findTest(name).weakest || overruns(findTest(name)) })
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
		if overruns(t) {
			return nil, cli.Usage("%s cannot run on %v over UDP or with faults, since it needs every packet to arrive; use --type rc", name, kind)
		}
		for _, size := range o.sizes(t) {
			jobs = append(jobs, job{
				Test: name, Size: size, Iters: o.iters, Window: o.window, PostList: o.postList,
				Duration: o.durationOf(t.figure), Type: kind, IdleQPs: o.idleQPs,
				Heap: o.memory == "heap", SRQ: o.srq, Events: o.events, Crowded: o.path != "direct" || kind == verbs.UD || emulated,
				Lossy: emulated, Transit: o.span.transit(size),
			})
		}
	}
	return jobs, nil
}

func (o *options) sizes(t *test) (sizes []int) {
	switch {
	case t.atomic:
		return []int{rules.AtomicSize}
	case o.allSizes:
		largest := largestOfAll
		if transports[o.transport] == verbs.UD {
			largest = verbs.MTU4096.Bytes()
		}
		if largest = o.span.affordable(largest); o.sized {
			largest = int(o.size)
		}
		for size := 1; size <= largest; size *= 2 {
			sizes = append(sizes, size)
		}
		return sizes
	case o.sized:
		return []int{int(o.size)}
	case t.figure == bandwidth:
		return []int{o.span.affordable(bandwidthSize)}
	}
	return []int{latencySize}
}
