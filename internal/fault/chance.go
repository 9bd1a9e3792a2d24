package fault

import (
	"time"

	"github.com/softhca/softhca/ib"
)

// Occasion names a packet or a call by what does not depend on timing. A decision is a
// hash of it, and not a draw from a stream, so other traffic changes none.
type Occasion uint64

// And returns the occasion that a further number tells apart from its like.
func (o Occasion) And(n uint64) Occasion {
	// The constants are SplitMix64's.
	x := uint64(o) + (n+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return Occasion(x ^ x>>31)
}

// fraction is at least 0, and less than 1.
func (o Occasion) fraction() float64 { return float64(o>>11) / (1 << 53) }

// Judge decides for one rule.
type Judge struct {
	*Rule
	// Salt stands for the seed and the rule.
	Salt Occasion
	// Selected counts what it has been asked about, and Struck the times that it said yes.
	Selected, Struck uint64
}

// Strikes decides about something that the rule selects.
func (j *Judge) Strikes(o Occasion) bool {
	if j.Selected++; j.Selected <= j.Skip || j.Spent() || j.Salt.And(uint64(o)).fraction() >= j.Rate {
		return false
	}
	j.Struck++
	return true
}

// Spent reports whether the rule has struck as often as it may.
func (j *Judge) Spent() bool { return j.Count > 0 && j.Struck >= j.Count }

// Hold returns how long to hold a packet back. For Reorder that varies, or packets that are all struck would keep their order.
func (j *Judge) Hold(o Occasion) time.Duration {
	if j.Kind == Delay {
		return j.By
	}
	return j.By - time.Duration(j.Salt.And(uint64(o)).And(0).fraction()*float64(j.By/2))
}

// remembered is how many of the latest packets have a count of repeats to themselves. Earlier ones share those.
const remembered = 1024

// Sequence tells the packets in one direction of a queue pair apart.
type Sequence struct {
	First ib.PSN // as the queue pair was connected

	begun   bool
	latest  ib.PSN
	repeats *[remembered]uint16 // nil until there is one
}

// Next returns the occasion of a packet that is being sent: its number from the first, and how often it has been
// sent before. Without the latter, a packet that is lost once would be lost for good.
func (s *Sequence) Next(psn ib.PSN) Occasion {
	const psnMask = 1<<24 - 1
	number := uint64(psn-s.First) & psnMask
	if ahead := int(psn.Sub(s.latest)); ahead > 0 || !s.begun {
		for i := 0; s.repeats != nil && i < min(ahead, remembered); i++ {
			s.repeats[(number-uint64(i))%remembered] = 0
		}
		s.begun, s.latest = true, psn
		return Occasion(number).And(0)
	}
	if s.repeats == nil {
		s.repeats = new([remembered]uint16)
	}
	s.repeats[number%remembered]++
	return Occasion(number).And(uint64(s.repeats[number%remembered]))
}
