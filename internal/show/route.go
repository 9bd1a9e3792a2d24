package show

import (
	"fmt"
	"math"

	"github.com/softhca/softhca/internal/fabric"
)

// Route returns a table of hops, and what the model makes of them while nothing else uses them.
func Route(f *fabric.Fabric, r fabric.Route) string {
	if len(r.Hops) == 0 {
		return "both ends are one port, so packets cross no link\n"
	}
	speedOf := func(h fabric.Hop) fabric.Speed { return f.Links[h.Link].Speed }
	// Each adapter has half of its link's latency.
	latency := (speedOf(r.Hops[0]).Latency + speedOf(r.Hops[len(r.Hops)-1]).Latency) / 2
	least, most, narrowest, hasChoice := math.Inf(1), 0.0, "", false
	limit := func(rate float64, where string) {
		if rate == 0 {
			rate = math.Inf(1)
		}
		if most = max(most, rate); rate < least {
			least, narrowest = rate, where
		}
	}
	hops := newTable("HOP FROM TO LINK SPEED GBPS CHOICES")
	for i, h := range r.Hops {
		speed := speedOf(h)
		hops.row(i+1, f.NodeName(h.From), f.NodeName(h.To), h.Link, speed.Word(), unlessZero(speed.Rate), h.Choices)
		limit(speed.Rate, f.LinkName(h.Link))
		if hasChoice = hasChoice || h.Choices > 1; !f.IsPort(h.To) {
			s := f.Switch(h.To)
			if latency += s.Latency; s.Shared > 0 {
				limit(s.Shared, s.Name)
			}
		}
	}

	t := &table{}
	switch {
	case narrowest == "":
		t.row("bottleneck", "none: these links take no time")
	case least == most:
		t.row("bottleneck", gigabits(least)+", all the way")
	default:
		t.row("bottleneck", gigabits(least)+", first at "+narrowest)
	}
	t.row("latency", fmt.Sprint(latency, ", to which a message adds its size over that rate, and any wait"))
	switch {
	case !hasChoice:
		t.row("routing", routing(f)+"; there is no other way as short")
	case f.Adaptive:
		t.row("routing", "adaptive: this is the way while it is idle, and each packet takes the least loaded choice")
	default:
		t.row("routing", "static: all packets go this way; adaptive routing would use the other choices too")
	}
	return hops.String() + "\n" + t.String()
}
