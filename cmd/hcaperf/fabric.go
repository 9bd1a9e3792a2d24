package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
)

const (
	// longestTransit bounds the real time of one message whose size the user has not chosen.
	longestTransit = time.Second
	// latenciesPerStream makes the start and the end of a bandwidth test a small part of it.
	latenciesPerStream = 100
)

// span is the way between the two ends of the tests, on a fabric.
type span struct {
	socket   string
	hosts    [2]string
	speeds   [2]fabric.Speed // of their links
	slowdown int
}

// findSpan returns nil if the daemon has no fabric. With no names, the ends are on its first two hosts.
func findSpan(ctx context.Context, socket string, names []string) (*span, error) {
	c, err := cluster.Ask(ctx, socket)
	switch {
	case err != nil:
		return nil, err
	case !c.Emulated() && names != nil:
		return nil, cli.Usage("--hosts chooses among a fabric's, and the daemon has none; add one, as in --fabric crossbar:hosts=2")
	case !c.Emulated():
		return nil, nil
	case names == nil:
		if names, err = c.Place(2, ""); err != nil {
			return nil, err
		}
	}
	s, f := &span{socket: socket, slowdown: c.Slowdown}, c.Fabric
	for end, name := range names {
		host, err := f.FindHost(name)
		if err != nil {
			return nil, cli.Usage("%w", err)
		}
		port := fabric.Node(slices.IndexFunc(f.Ports, func(p fabric.Port) bool { return p.Host == host }))
		link := slices.IndexFunc(f.Links, func(l fabric.Link) bool { return slices.Contains(l.Ends[:], port) })
		if link < 0 {
			return nil, cli.Usage("%s has no link, and the tests use a host's first port; choose others with --hosts", f.NodeName(port))
		}
		s.hosts[end], s.speeds[end] = f.Hosts[host].Name, f.Links[link].Speed
	}
	return s, nil
}

// findSpanTo is findSpan from this process's host to the one with an address, which is the same if no port has that.
func findSpanTo(ctx context.Context, socket string, server netip.Addr) (*span, error) {
	c, err := cluster.Ask(ctx, socket)
	if err != nil || !c.Emulated() {
		return nil, err
	}
	report, err := ctl.Inspect(ctx, socket)
	if err != nil {
		return nil, err
	}
	names := slices.Repeat([]string{cmp.Or(ctl.Host(""), c.Fabric.Hosts[0].Name)}, 2)
	if port := slices.IndexFunc(report.Ports, func(p ctl.PortReport) bool { return p.Address == server.String() }); port >= 0 {
		names[1] = report.Ports[port].Host
	}
	return findSpan(ctx, socket, names)
}

func (s *span) String() string {
	links := s.speeds[0].String()
	if s.speeds[1] != s.speeds[0] {
		links += " and " + s.speeds[1].String()
	}
	return fmt.Sprintf("%s to %s over %s, at a slowdown of %d", s.hosts[0], s.hosts[1], links, s.slowdown)
}

// ends returns the two hosts, which for a nil s are a plain daemon's only one, whatever $HCAD_HOST says.
func (s *span) ends() [2]string {
	if s == nil {
		only := fabric.Plain(1, 1).Hosts[0].Name
		return [2]string{only, only}
	}
	return s.hosts
}

// slower returns the speed that limits the two ends.
func (s *span) slower() fabric.Speed {
	if a, b := s.speeds[0], s.speeds[1]; a.Rate == 0 || b.Rate != 0 && b.Rate < a.Rate {
		return b
	}
	return s.speeds[0]
}

// transit returns the real time for which a message holds the slower link. s may be nil.
func (s *span) transit(size int) time.Duration {
	if s == nil || s.slower().Rate == 0 {
		return 0
	}
	return time.Duration(min(float64(size)*8/s.slower().Rate*float64(s.slowdown), 1<<58))
}

// affordable halves a size until its messages take a bearable time. s may be nil.
func (s *span) affordable(size int) int {
	for size > latencySize && s.transit(size) > longestTransit {
		size /= 2
	}
	return size
}

// durationOf returns about how long a test runs, in real time.
func (o *options) durationOf(f figure) time.Duration {
	if s := o.span; s != nil && f == bandwidth && !o.timed {
		return max(o.duration, latenciesPerStream*max(s.speeds[0].Latency, s.speeds[1].Latency)*time.Duration(s.slowdown))
	}
	return o.duration
}

// paced runs a test's timed part, and returns the slowdown that it needed if the daemon at socket, or an end, did not keep up.
func paced(ctx context.Context, socket string, timed func() (time.Duration, error)) (needed int, err error) {
	before, beforeErr := cluster.Ask(ctx, socket)
	elapsed, err := timed() // whatever else fails, the other end waits for it
	after, afterErr := cluster.Ask(ctx, socket)
	if err = cmp.Or(err, beforeErr, afterErr); err != nil {
		return 0, err
	}
	pace := after.Pace.Since(before.Pace)
	if lost(before) == lost(after) {
		// Time with no message on its way went on the ends' own work, which the daemon cannot see.
		pace.Late = max(pace.Late, elapsed-pace.Modelled)
	}
	if pace.Behind() {
		return pace.Enough(after.Slowdown), nil
	}
	return 0, nil
}

func lost(c *cluster.Cluster) (packets uint64) {
	for _, link := range c.Links {
		packets += link.From[0].Lost + link.From[1].Lost
	}
	return packets
}
