// Package stall finds deadlocks among the ranks of an MPI job, and says who waits for whom.
//
// A rank that has been blocked for a while hints so. Once all have, the monitor asks each
// twice. If none has moved in between, and every message sent has been received, no rank
// can wake another. That ends the job, unless some rank may go on by itself: then the
// monitor only reports, once all ranks have been blocked for [WarnAfter].
package stall

import (
	"slices"
	"sync"
	"time"
)

const (
	// HintEvery is how often a blocked rank hints, at the least.
	HintEvery = time.Second
	hintLasts = 3 * HintEvery
	// askAgainAfter keeps a job that is only slow from being asked at every rank's hint.
	askAgainAfter = HintEvery / 2
	// WarnAfter is how long all ranks must be blocked for a report that does not end the job.
	WarnAfter = 10 * time.Second
)

// Status is a rank's answer.
type Status struct {
	// Blocked says that the rank waits in a call, and has nothing in flight.
	Blocked    bool
	BlockedFor time.Duration // since a packet last came or left
	// MayResume says how the rank may go on without another rank's help, if it can.
	MayResume string
	// Finalizing says that the rank is a process that waits in Finalize. If that call
	// was deferred, the process may hold an error that it can print only afterwards.
	Finalizing bool
	// Closing is the same for another collective that programs defer, which frees a window or closes a file.
	Closing bool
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
	// Irrevocable says that only the ranks of WaitsFor can end the call: it has no context, and no request to cancel.
	Irrevocable bool
	// Collective, if it is one, is what all ranks of a Context must agree on at one Sequence.
	Collective string
	Context    uint64
	Sequence   uint32
}

// Finding is what a monitor has to say.
type Finding struct {
	Report string
	// Fatal says that the job must end. It is the monitor's last finding.
	Fatal bool
	// Finalizing lists the ranks that are to be released first, from Finalize or a closing call, in order.
	Finalizing []int
}

// Monitor watches one job. It is safe for concurrent use.
type Monitor struct {
	ask   func(rank int) Status
	found func(Finding)

	mu     sync.Mutex
	hinted []time.Time
	asked  time.Time
	busy   bool // it is asking, or has found a deadlock

	warned []Status // the stall that it has reported; only the investigation uses it
}

// NewMonitor returns a monitor that calls found once for each stall. ask returns the zero Status for a rank that does not answer.
func NewMonitor(size int, ask func(rank int) Status, found func(Finding)) *Monitor {
	return &Monitor{ask: ask, found: found, hinted: make([]time.Time, size)}
}

// Hint says that a rank has been blocked for a while. It does not wait.
func (m *Monitor) Hint(rank int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.hinted[rank] = now
	if !m.busy && !slices.ContainsFunc(m.hinted, func(at time.Time) bool { return now.Sub(at) > hintLasts }) {
		m.begin()
	}
}

// Look is Hint for all ranks, where only one of them can hint.
func (m *Monitor) Look() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.begin()
}

func (m *Monitor) begin() {
	if !m.busy && time.Since(m.asked) >= askAgainAfter {
		m.busy = true
		go m.investigate()
	}
}

func (m *Monitor) investigate() {
	if finding, ok := m.judge(); ok {
		m.found(finding)
		if finding.Fatal {
			return
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy, m.asked = false, time.Now()
}

func (m *Monitor) judge() (finding Finding, ok bool) {
	first := m.askAll()
	if first == nil || slices.ContainsFunc(first, mayResume) && (slices.ContainsFunc(first, isRecent) || unmoved(first, m.warned)) {
		return finding, false
	}
	all := m.askAll()
	switch {
	case !unmoved(first, all):
		return finding, false
	case !slices.ContainsFunc(slices.Concat(first, all), mayResume):
	case slices.ContainsFunc(all, isRecent) || !slices.ContainsFunc(all, mayResume):
		return finding, false
	case !waitsForFinalizing(all):
		m.warned = all
		return Finding{Report: warning(all)}, true
	}
	finding = Finding{Report: Report(all), Fatal: true}
	for rank, s := range all {
		if s.Finalizing || s.Closing {
			finding.Finalizing = append(finding.Finalizing, rank)
		}
	}
	return finding, true
}

func mayResume(s Status) bool { return s.MayResume != "" }
func isRecent(s Status) bool  { return s.BlockedFor < WarnAfter }

func unmoved(a, b []Status) bool {
	return slices.EqualFunc(a, b, func(a, b Status) bool { return a.Stamp == b.Stamp })
}

// waitsForFinalizing reports whether a call needs a rank that is in Finalize. No goroutine and no context can end such a call.
func waitsForFinalizing(all []Status) bool {
	finalizing := func(rank int) bool { return uint(rank) < uint(len(all)) && all[rank].Finalizing }
	for _, s := range all {
		for _, c := range s.Calls {
			if !s.Finalizing && c.Irrevocable && slices.ContainsFunc(c.WaitsFor, finalizing) {
				return true
			}
		}
	}
	return false
}

// askAll returns nil unless all ranks are blocked, with no packet on its way.
func (m *Monitor) askAll() []Status {
	all := make([]Status, len(m.hinted))
	var travelling uint64
	for rank := range all {
		s := m.ask(rank)
		if !s.Blocked || mayResume(s) && isRecent(s) { // it is too early for either kind of report
			return nil
		}
		all[rank], travelling = s, travelling+s.Sent-s.Received
	}
	if travelling != 0 {
		return nil
	}
	return all
}
