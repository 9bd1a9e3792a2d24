package show

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/picture"
	"github.com/softhca/softhca/internal/words"
)

// Reading is all that a daemon says at one time.
type Reading struct {
	Time   time.Time
	Status *fabric.Status
	Report *ctl.Report
	Counts *ctl.Counts // nil for a user who may not see them
}

// Top returns what happened between two readings of one daemon. Each of its tables has at most so many rows.
func Top(before, after *Reading, byHost bool, rows int) string {
	s := after.Status
	elapsed, hasFabric := s.Now-before.Status.Now, s.Fabric.Name != ""
	heading := fmt.Sprintf("%s  rates over %v", after.Time.Format(time.TimeOnly), picture.Rounded(elapsed))
	if hasFabric {
		heading += fmt.Sprintf(" of the fabric's time  slowdown %d  %s", s.Slowdown, harmless(s.Fabric.Name))
	}
	if pace := s.Pace.Since(before.Status.Pace); pace.Behind() {
		heading += fmt.Sprintf("\nWARNING: the daemon is behind: messages take %.1f times as long as modelled; use --slowdown %d",
			1+float64(pace.Late)/float64(pace.Modelled), pace.Enough(s.Slowdown))
	}
	parts, seconds := []string{heading + "\n"}, max(elapsed, 1).Seconds()
	if before.Counts != nil && after.Counts != nil {
		parts = append(parts, busiestPorts(before.Counts.Ports, after.Counts.Ports, seconds, byHost, rows))
	} else {
		then, now := before.Report.Totals, after.Report.Totals
		parts = append(parts, fmt.Sprintf("your own queue pairs: %.0f requests a second, %s, %s\n%s\n",
			float64(now.Direct+now.Daemon-then.Direct-then.Daemon)/seconds,
			words.Counted(now.Timeouts-then.Timeouts, "time-out"), words.Counted(now.Drops-then.Drops, "drop"),
			"only root and the daemon's own user may see the rates of ports"))
	}
	if hasFabric {
		parts = append(parts, busiestLinks(before.Status, s, rows))
	}
	if errors := after.Report.Errors; len(errors) > 0 {
		parts = append(parts, Errors(errors[max(len(errors)-rows, 0):]))
	}
	return strings.Join(parts, "\n")
}

// activity is that of a port, or of a host's ports, between two readings.
type activity struct {
	*ctl.PortCounts          // of the first port
	ports, down              int
	sent, received, requests uint64
	resent, errors, drops    uint64
}

func (a *activity) add(then, now *ctl.PortCounts) {
	if a.ports++; !now.Up {
		a.down++
	}
	a.sent += now.BytesSent - then.BytesSent
	a.received += now.BytesReceived - then.BytesReceived
	a.requests += now.DirectRequests + now.DaemonRequests - then.DirectRequests - then.DaemonRequests
	a.resent += now.PacketsResent - then.PacketsResent
	a.errors += total(now.CompletionErrors) - total(then.CompletionErrors)
	a.drops += total(now.Drops) - total(then.Drops)
}

func total(counts map[string]uint64) (sum uint64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

// busiestPorts puts trouble first, so that it is not among the rows that are left out.
func busiestPorts(before, after []ctl.PortCounts, seconds float64, byHost bool, rows int) string {
	var all []*activity
	for i := range after {
		if !byHost || i == 0 || after[i].Host != after[i-1].Host {
			all = append(all, &activity{PortCounts: &after[i]})
		}
		all[len(all)-1].add(&before[i], &after[i])
	}
	slices.SortStableFunc(all, func(a, b *activity) int {
		return cmp.Or(cmp.Compare(b.errors+b.drops, a.errors+a.drops), cmp.Compare(b.sent+b.received, a.sent+a.received), b.down-a.down)
	})
	const heads = " TX_GBPS RX_GBPS REQUESTS/S RESENT ERRORS DROPS"
	t := newTable("HOST DEVICE PORT STATE" + heads)
	if byHost {
		t = newTable("HOST PORTS_UP" + heads)
	}
	for _, a := range all[:min(rows, len(all))] {
		cells := []any{a.Host, a.Device, a.Port, upOrDown(a.Up)}
		if byHost {
			cells = []any{a.Host, fmt.Sprintf("%d/%d", a.ports-a.down, a.ports)}
		}
		t.row(append(cells, rate(8e-9*float64(a.sent)/seconds), rate(8e-9*float64(a.received)/seconds),
			fmt.Sprintf("%.0f", float64(a.requests)/seconds), a.resent, a.errors, a.drops)...)
	}
	return t.String() + leftOut(len(all)-rows)
}

// Withheld explains a fabric.Status that shows no traffic.
const Withheld = "only root and the daemon's own user may see what links carry"

func busiestLinks(before, after *fabric.Status, rows int) string {
	type direction struct {
		link int
		picture.Load
	}
	var busy []direction
	var down int
	for link, loads := range picture.Loads(before, after) {
		for _, load := range loads {
			if load.Rate > 0 || load.Lost > 0 {
				busy = append(busy, direction{link, load})
			}
		}
		if !after.Links[link].Up {
			down++
		}
	}
	slices.SortStableFunc(busy, func(a, b direction) int {
		return cmp.Or(cmp.Compare(b.Lost, a.Lost), cmp.Compare(b.Use, a.Use), cmp.Compare(b.Rate, a.Rate))
	})
	t := newTable("LINK FROM TO GBPS USE WAIT LOST")
	for _, d := range busy[:min(rows, len(busy))] {
		t.row(d.link, after.Fabric.NodeName(d.From), after.Fabric.NodeName(d.To), rate(d.Rate), fmt.Sprintf("%.0f%%", 100*d.Use), picture.Rounded(d.Wait), d.Lost)
	}
	text := t.String() + leftOut(len(busy)-rows)
	if after.Withheld {
		text = Withheld + "\n"
	} else if len(busy) == 0 {
		text = "no link carries any payload\n"
	}
	if down > 0 {
		text += words.Counted(down, "link") + ` down; "hcactl topology" says which` + "\n"
	}
	return text
}

// rate spells Gb/s with two decimals, or as many as it takes to tell a trickle from nothing.
func rate(gigabits float64) string {
	decimals := 2
	for shown := gigabits; shown > 0 && shown < 0.1; shown *= 10 {
		decimals++
	}
	return strconv.FormatFloat(gigabits, 'f', decimals, 64)
}

func leftOut(rows int) string {
	if rows <= 0 {
		return ""
	}
	return fmt.Sprintf("and %d more\n", rows)
}
