package qp

import (
	"cmp"
	"fmt"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/internal/words"
)

// Deadline returns when HandleTimeout is next due, or 0 if it is not.
func (m *Machine) Deadline() time.Duration {
	return cmp.Or(m.req.congestion.probeAt, m.req.ackDeadline, m.req.rnrDeadline)
}

// HandleTimeout acts on the deadline, if it has come.
func (m *Machine) HandleTimeout(now time.Duration) {
	switch r := &m.req; {
	case m.Deadline() == 0 || now < m.Deadline():
	case r.rnrDeadline != 0:
		r.rnrDeadline = 0
	case now < r.ackDeadline:
		m.probe(now)
	default:
		m.stats.Timeouts++
		m.retry(true)
	}
}

func (m *Machine) startAckTimer(now time.Duration) {
	if timeout := m.attr.Timeout.Duration(); timeout != 0 {
		m.req.ackDeadline = now + m.stagger(timeout)
		m.startProbeTimer(now)
	}
}

func (r *requester) stopTimers() { r.ackDeadline, r.rnrDeadline, r.congestion.probeAt = 0, 0, 0 }

// rewind goes back to the oldest packet that is not acknowledged, and stops the timers.
func (r *requester) rewind() {
	r.next, r.cursor, r.rewound = r.acked, 0, true
	r.congestion.timed = 0 // an answer could be to either copy
	r.stopTimers()
}

// handleLoss retries at once, unless this loss has been acted on: every packet
// that was in flight behind it may report it again.
func (m *Machine) handleLoss() {
	if !m.req.rewound {
		m.stats.SequenceErrors++
		m.retry(false)
	}
}

func (m *Machine) retry(silent bool) {
	r := &m.req
	if r.retries < m.attr.RetryCount {
		r.retries++
		m.narrow(silent)
		r.rewind()
		return
	}
	cause := "packets were lost, or the peer is gone or wrongly addressed"
	if why := cmp.Or(r.unanswered, r.congestion.silence); why != nil {
		cause = why.Error()
	}
	m.failWork(errs.New(ib.StatusRetryExcErr, "%v to qp %v was sent %s, with a time-out of %v, and never acknowledged: %s",
		r.pending.at(0), m.attr.DestQPN, words.Counted(r.retries+1, "time"), m.attr.Timeout.Duration(), cause))
}

func (m *Machine) handleRNR(now time.Duration, wait ib.RNRTimer) {
	r := &m.req
	if r.rnrDeadline != 0 {
		return
	}
	if m.attr.RNRRetry != ib.RNRRetryForever && r.rnrRetries >= m.attr.RNRRetry {
		m.failWork(errs.New(ib.StatusRNRRetryExcErr,
			"the peer, qp %v, had no receive posted for a %v, and RNRRetry is %d; post receives first, or raise RNRRetry",
			m.attr.DestQPN, r.pending.at(0), m.attr.RNRRetry))
		return
	}
	r.rnrRetries++
	r.retries = 0 // the peer is alive
	m.narrow(false)
	r.rewind()
	r.rnrDeadline = now + wait.Duration()
}

// Waiting says in words what keeps the oldest request from completing, or returns "".
func (m *Machine) Waiting() string {
	switch r := &m.req; {
	case r.pending.count == 0:
		return ""
	case r.rnrDeadline != 0 || r.rnrRetries > 0:
		return fmt.Sprintf("the peer has no receive posted (try %d)", r.rnrRetries)
	case r.acked == r.high:
		return ""
	case m.transport == wire.RC && m.attr.Timeout == 0:
		return "no acknowledgement has come, and with Timeout 0 it waits for ever"
	case r.retries > 0:
		return fmt.Sprintf("no acknowledgement has come (retry %d of %d)", r.retries, m.attr.RetryCount)
	}
	return "a request is in flight"
}
