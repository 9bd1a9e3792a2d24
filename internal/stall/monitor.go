// Package stall finds deadlocks among the ranks of an MPI job, and says who waits for whom.
//
// A rank that has been blocked for a while hints so. Once all have, the monitor asks each
// twice. If none has moved in between, and every message sent has been received, nothing
// can ever wake them.
package stall

import (
	"sync"
	"time"
)

const (
	// HintEvery is how often a blocked rank hints, at the least.
	HintEvery = time.Second
	hintLasts = 3 * HintEvery
	// askAgainAfter keeps a job that is only slow from being asked at every rank's hint.
	askAgainAfter = HintEvery / 2
)

// Status is a rank's answer.
type Status struct {
	// Blocked says that only another rank can make it go on.
	Blocked bool
	// Stamp changes with all that the rank does.
	Stamp          uint64
	Sent, Received uint64 // packets
	Calls          []Call
}

// Call is one in which a rank is blocked.
type Call struct {
	Name     string // such as Recv
	Line     string // in the program
	Detail   string
	WaitsFor []int // ranks of the world; none if any will do
	// Collective, if it is one, is what all ranks of a Context must agree on at one Sequence.
	Collective string
	Context    uint64
	Sequence   uint32
}

// Monitor watches one job. It is safe for concurrent use.
type Monitor struct {
	ask   func(rank int) Status
	found func(report string)

	mu     sync.Mutex
	hinted []time.Time
	asked  time.Time
	busy   bool // it is asking, or has found a deadlock
}

// NewMonitor returns a monitor that calls found at most once. ask returns the zero Status for a rank that does not answer.
func NewMonitor(size int, ask func(rank int) Status, found func(report string)) *Monitor {
	return &Monitor{ask: ask, found: found, hinted: make([]time.Time, size)}
}

// Hint says that a rank has been blocked for a while. It does not wait.
func (m *Monitor) Hint(rank int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.hinted[rank] = now; m.busy || now.Sub(m.asked) < askAgainAfter {
		return
	}
	for _, at := range m.hinted {
		if now.Sub(at) > hintLasts {
			return
		}
	}
	m.busy = true
	go m.investigate()
}

func (m *Monitor) investigate() {
	if first := m.askAll(nil); first != nil {
		if second := m.askAll(first); second != nil {
			m.found(Report(second))
			return
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy, m.asked = false, time.Now()
}

// askAll returns nil unless all ranks are blocked, as they were before, with no packet on its way.
func (m *Monitor) askAll(before []Status) []Status {
	all := make([]Status, len(m.hinted))
	var travelling uint64
	for rank := range all {
		s := m.ask(rank)
		if !s.Blocked || before != nil && s.Stamp != before[rank].Stamp {
			return nil
		}
		all[rank], travelling = s, travelling+s.Sent-s.Received
	}
	if travelling != 0 {
		return nil
	}
	return all
}
