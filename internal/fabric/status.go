package fabric

import "time"

// Status is a running daemon's fabric. Its times are on the fabric's clock.
type Status struct {
	Fabric   *Fabric       `json:"fabric"`
	Slowdown int           `json:"slowdown"`
	Now      time.Duration `json:"now"` // since the daemon started
	Links    []LinkStatus  `json:"links"`
	Pace     Pace          `json:"pace"`
	// Withheld says that Links shows no traffic, since that is all users' and the asker may not see it.
	Withheld bool `json:"withheld"`
}

// LinkStatus says what a link has carried since the daemon started.
type LinkStatus struct {
	Up bool `json:"up"`
	// From is by the end that sends, in the order of Link.Ends.
	From [2]Traffic `json:"from"`
}

// Traffic is what has passed one way over a link.
type Traffic struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"` // of payload
	Lost    uint64 `json:"lost"`  // packets, to faults and because the link was down
	// Waited adds up how long its packets waited for their turn, or for credit.
	Waited time.Duration `json:"waited"`
}

// Pace says how well a daemon keeps up with its fabric. Both times add up over messages.
type Pace struct {
	Modelled time.Duration `json:"modelled"` // what they should have taken
	Late     time.Duration `json:"late"`     // what they took beyond that
}

// Since returns the pace between an earlier reading and p.
func (p Pace) Since(earlier Pace) Pace {
	return Pace{p.Modelled - earlier.Modelled, p.Late - earlier.Late}
}

// Behind reports whether times that were measured on the fabric are over a tenth too long.
func (p Pace) Behind() bool { return p.Modelled > 0 && p.Late > p.Modelled/10 }

// Enough returns a slowdown, a power of ten, at which a daemon that is Behind would have kept up.
func (p Pace) Enough(slowdown int) int {
	const margin = 20
	enough := 10
	for float64(enough) < margin*float64(slowdown)*float64(p.Late)/float64(p.Modelled) && enough < MaxSlowdown {
		enough *= 10
	}
	return enough
}

// MaxSlowdown makes a microsecond last a second.
const MaxSlowdown = 1_000_000

// Route is the way that the forwarding tables give from one port to another.
type Route struct {
	Hops []Hop `json:"hops"` // empty from a port to itself
}

// Hop is one link of a Route.
type Hop struct {
	Link int  `json:"link"`
	From Node `json:"from"`
	To   Node `json:"to"`
	// Choices is how many links lead on from From as directly, among which adaptive routing picks.
	Choices int `json:"choices"`
}
