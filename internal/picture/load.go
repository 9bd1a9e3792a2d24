package picture

import (
	"time"

	"github.com/softhca/softhca/internal/fabric"
)

// Load is what passed one way over a link during some time.
type Load struct {
	From, To fabric.Node
	Rate     float64       // Gb/s of payload
	Use      float64       // the share of the link's rate; 0 if that has no limit
	Wait     time.Duration // the mean for a packet
	Packets  uint64
	Lost     uint64
}

// Loads returns those of each link between two readings of one daemon, on the fabric's clock.
func Loads(before, after *fabric.Status) [][2]Load {
	loads, elapsed := make([][2]Load, len(after.Links)), after.Now-before.Now
	for i, l := range after.Fabric.Links {
		for side, now := range after.Links[i].From {
			then := before.Links[i].From[side]
			load := Load{From: l.Ends[side], To: l.Ends[1-side], Packets: now.Packets - then.Packets, Lost: now.Lost - then.Lost}
			if elapsed > 0 {
				load.Rate = 8 * float64(now.Bytes-then.Bytes) / float64(elapsed)
			}
			if l.Speed.Rate > 0 {
				load.Use = min(load.Rate/l.Speed.Rate, 1) // a packet counts as it begins, which can give a little more
			}
			if load.Packets > 0 {
				load.Wait = (now.Waited - then.Waited) / time.Duration(load.Packets)
			}
			loads[i][side] = load
		}
	}
	return loads
}
