//go:build linux

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// daemon is an hcad that lasts for the whole soak.
type daemon struct {
	*rig.Daemon
	name      string
	linkRules []string

	rules  int
	struck map[string]uint64 // by kind of rule
	totals ctl.Counters

	atStart, atEnd holdings
	samples        []holdings
}

// path is a way between two ends. End 0 listens, at address.
type path struct {
	name    string
	daemons [2]*daemon
	hosts   [2]string
	address string
	timeout verbs.AckTimeout
	direct  bool
}

const (
	usualTimeout verbs.AckTimeout = 14
	// Between daemons, one may wait for a processor while the other counts its retries.
	networkTimeout verbs.AckTimeout = 17
)

func (s *soak) startPaths() {
	start := func(name string, flags ...string) *daemon {
		flags = append(flags, "--seed", fmt.Sprint(*seed))
		d := &daemon{Daemon: rig.StartDaemon(s.t, rig.Machine{}, flags...), name: name, struck: map[string]uint64{}}
		var err error
		d.atStart, err = d.holdings()
		rig.Check(s.t, err)
		s.daemons = append(s.daemons, d)
		return d
	}
	// Not from the seed, so that soaks can run side by side.
	a := netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(254)), byte(rand.IntN(256)), byte(1 + rand.IntN(253))})
	direct, plain := start("direct"), start("daemon", "--direct=false")
	roceA, roceB := start("roce-a", "--listen", a.String()), start("roce-b", "--listen", a.Next().String())
	fabric := start("fabric", "--fabric", "fattree:hosts=8")
	fabric.linkRules = []string{"flap:link=leaf0:spine0,down=40ms,up=60ms", "flap:link=leaf0:spine1,down=100ms,up=20ms"}
	s.paths = []*path{
		{name: "direct", daemons: [2]*daemon{direct, direct}, address: "127.0.0.1", timeout: usualTimeout, direct: true},
		{name: "daemon", daemons: [2]*daemon{plain, plain}, address: "127.0.0.1", timeout: usualTimeout},
		{name: "roce", daemons: [2]*daemon{roceA, roceB}, address: a.String(), timeout: networkTimeout},
		{name: "fabric", daemons: [2]*daemon{fabric, fabric}, hosts: [2]string{"host5", "host0"}, address: "127.1.0.6", timeout: usualTimeout},
	}
}

// injectFaults alternates calm with spells of faults, so the packet path turns on and off under traffic.
func (d *daemon) injectFaults(s *soak, random *rand.Rand) error {
	longest := min(*duration/4, 4*time.Second)
	for s.pause(between(random, longest/4, 2*longest)) {
		// At these rates a packet is as good as never lost on all of its eight tries.
		rules := []string{
			fmt.Sprintf("drop:rate=%.2f%%", 0.1+2*random.Float64()),
			fmt.Sprintf("duplicate:rate=%.2f%%", 0.1+3*random.Float64()),
			fmt.Sprintf("reorder:rate=%.2f%%,by=%dus", 0.1+2*random.Float64(), 10+random.IntN(2000)),
		}
		random.Shuffle(len(rules), func(i, j int) { rules[i], rules[j] = rules[j], rules[i] })
		rules = rules[:1+random.IntN(len(rules))]
		if len(d.linkRules) > 0 {
			rules = append(rules, d.linkRules[random.IntN(len(d.linkRules))])
		}
		if err := d.spell(s, rules, between(random, longest/16, longest)); err != nil {
			return fmt.Errorf("the %s daemon, with %q: %w", d.name, rules, err)
		}
	}
	return nil
}

func (d *daemon) spell(s *soak, rules []string, length time.Duration) error {
	ctx, cancel := context.WithTimeout(s.t.Context(), length+rig.Patience)
	defer cancel()
	for _, rule := range rules {
		if _, err := ctl.AddFault(ctx, d.Socket, rule); err != nil {
			return err
		}
		d.rules++
	}
	s.pause(length)
	list, err := ctl.ListFaults(ctx, d.Socket)
	if err != nil {
		return err
	}
	for _, f := range list.Rules {
		kind, _, _ := strings.Cut(f.Rule, ":")
		d.struck[kind] += f.Struck
		if err := ctl.RemoveFault(ctx, d.Socket, f.ID); err != nil {
			return err
		}
	}
	return nil
}

// checkLanes makes sure that the path was what its name says.
func (p *path) checkLanes(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	for _, d := range p.daemons {
		report, err := ctl.Inspect(ctx, d.Socket)
		rig.Check(t, err)
		d.totals = report.Totals
	}
	// Over RoCE, two MPI ranks share the first daemon.
	if totals := p.daemons[1].totals; totals.Daemon == 0 || p.direct != (totals.Direct > 0) {
		t.Errorf("on the %s path the lanes ran %+v", p.name, totals)
	}
}

func (d *daemon) checkExit(t *testing.T) {
	rig.Check(t, d.Cmd.Process.Signal(syscall.SIGTERM))
	if status := d.AwaitExit(); status != 0 {
		t.Errorf("the %s daemon ended with status %d", d.name, status)
	}
	for line := range strings.Lines(d.Written()) {
		if strings.Contains(line, "panic") || strings.Contains(line, "level=ERROR") {
			t.Errorf("the %s daemon logged: %s", d.name, line)
		}
	}
}
