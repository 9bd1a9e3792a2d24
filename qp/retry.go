package qp

import (
	"fmt"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
)

// Deadline returns when HandleTimeout is next due, or 0 if it is not.
func (m *Machine) Deadline() time.Duration { return max(m.req.ackDeadline, m.req.rnrDeadline) }

// HandleTimeout acts on the deadline, if it has come.
func (m *Machine) HandleTimeout(now time.Duration) {
	switch r := &m.req; {
	case m.Deadline() == 0 || now < m.Deadline():
	case r.rnrDeadline != 0:
		r.rnrDeadline = 0
	default:
		m.stats.Timeouts++
		m.retry()
	}
}

func (m *Machine) startAckTimer(now time.Duration) {
	if timeout := m.attr.Timeout.Duration(); timeout != 0 {
		m.req.ackDeadline = now + timeout
	}
}

// rewind goes back to the oldest packet that is not acknowledged, and stops the timers.
func (r *requester) rewind() {
	r.next, r.cursor, r.rewound = r.acked, 0, true
	r.ackDeadline, r.rnrDeadline = 0, 0
}

// handleLoss retries at once, unless this loss has been acted on: every packet
// that was in flight behind it may report it again.
func (m *Machine) handleLoss() {
	if !m.req.rewound {
		m.stats.SequenceErrors++
		m.retry()
	}
}

func (m *Machine) retry() {
	r := &m.req
	if r.retries < m.attr.RetryCount {
		r.retries++
		r.rewind()
		return
	}
	cause := "packets were lost, or the peer is gone or wrongly addressed"
	if r.unanswered != nil {
		cause = r.unanswered.Error()
	}
	m.failWork(errs.New(ib.StatusRetryExcErr, "%v to qp %v was sent %d times, with a time-out of %v, and never acknowledged: %s",
		r.pending.at(0), m.attr.DestQPN, r.retries+1, m.attr.Timeout.Duration(), cause))
}

func (m *Machine) handleRNR(now time.Duration, wait ib.RNRTimer) {
	r := &m.req
	if r.rnrDeadline != 0 {
		return
	}
	m.stats.RNRNAKsReceived++
	if m.attr.RNRRetry != ib.RNRRetryForever && r.rnrRetries >= m.attr.RNRRetry {
		m.failWork(errs.New(ib.StatusRNRRetryExcErr,
			"the peer, qp %v, had no receive posted for a %v, and RNRRetry is %d; post receives first, or raise RNRRetry",
			m.attr.DestQPN, r.pending.at(0), m.attr.RNRRetry))
		return
	}
	r.rnrRetries++
	r.retries = 0 // the peer is alive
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
