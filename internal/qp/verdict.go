package qp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
)

// Verdict says what became of a packet. All but Accepted mean that it was not executed.
type Verdict uint8

// The verdicts.
const (
	Accepted       Verdict = iota
	WrongState             // the queue pair is not ready to receive
	Duplicate              // it was executed before, and is answered again
	OutOfSequence          // it comes after a gap, which is reported to the sender
	AwaitingResend         // it follows a packet that the sender has been told to send again
	StaleResponse          // it answers nothing that is outstanding
	Unreadable             // its payload could not be read; Packet.Why says why
	WrongTransport         // it is for another type of queue pair
	NoReceive              // it is unreliable, and found no receive posted
	BadQKey
	Refused   // it is unreliable, and broke the rule that Packet.Why gives
	Abandoned // it is the rest of an unreliable message that was dropped
	verdicts
)

var verdictNames = [verdicts]string{
	"accepted", "wrong_state", "duplicate", "out_of_sequence", "awaiting_resend", "stale_response", "unreadable",
	"wrong_transport", "no_receive", "bad_qkey", "refused", "abandoned",
}

func (v Verdict) String() string { return verdictNames[v] }

// ExplainVerdict says why m did not execute p, in words for its sender. It returns
// nil where that is routine, or has been said of an earlier packet.
func (m *Machine) ExplainVerdict(v Verdict, p *Packet) error {
	switch v {
	case WrongState:
		if m.attr.State == ib.StateErr {
			return fmt.Errorf("the peer, qp %v, is in ERR: %w", m.config.Num, m.failure)
		}
		return fmt.Errorf("the peer, qp %v, is in %v, and drops packets until it reaches RTR", m.config.Num, m.attr.State)
	case Duplicate, OutOfSequence:
		return wrongPSN(m.config.Num, m.resp.expected, p.PSN)
	case WrongTransport:
		return fmt.Errorf("the peer, qp %v, is of type %v, and both ends must be of the same", m.config.Num, m.config.Type)
	case NoReceive:
		return fmt.Errorf("the peer, qp %v, had no receive posted", m.config.Num)
	case BadQKey:
		return fmt.Errorf("it carries Q_Key %v, and the peer, qp %v, has %v", p.QKey, m.config.Num, m.attr.QKey)
	case Refused:
		return fmt.Errorf("the peer, qp %v, refused it: %w", m.config.Num, p.Why)
	default:
		return nil
	}
}

func wrongPSN(peer ib.QPN, expected, got ib.PSN) error {
	distance, side := got.Sub(expected), "ahead"
	if distance < 0 {
		distance, side = -distance, "behind"
	}
	return fmt.Errorf("the peer, qp %v, expects PSN %v and got %v, which is %d %s; its RQPSN must equal this end's SQPSN",
		peer, expected, got, distance, side)
}

// ExplainArrival is ExplainVerdict for a packet from a network, where losses and repeats are
// routine. The second result is what its sender may be told: no key, and no address of this end's.
func (m *Machine) ExplainArrival(v Verdict, p *Packet) (own, public error) {
	const withheld = "; only its own side is told more: see \"hcactl errors\" there"
	switch r := &m.resp; {
	case v == OutOfSequence && m.transport == wire.UC:
		own = fmt.Errorf("packets before it were lost or overtaken, so the peer, qp %v, dropped the whole message", m.config.Num)
		return own, own
	case v == OutOfSequence, v == Duplicate && (r.msn > 0 || r.open != wire.Reserved):
		return nil, nil
	}
	switch own = m.ExplainVerdict(v, p); {
	case v == WrongState && m.attr.State == ib.StateErr:
		return own, fmt.Errorf("the peer, qp %v, is in ERR%s", m.config.Num, withheld)
	case v == BadQKey:
		return own, fmt.Errorf("it carries Q_Key %v, and the peer, qp %v, has another", p.QKey, m.config.Num)
	case v == Refused && errors.Is(p.Why, errKeyed):
		return own, fmt.Errorf("the peer, qp %v, refused its key or its range%s", m.config.Num, withheld)
	}
	return own, own
}

// errKeyed marks the reason for a drop that speaks of the responder's keys and addresses.
var errKeyed = errors.New("remote access error")

// Hearsay returns the Why of a NAK from the words that its sender gave for it.
func Hearsay(words string) error {
	if strings.Contains(words, errMiscut.Error()) {
		return errs.New(errMiscut, "%s", words)
	}
	return errors.New(words)
}

// Note tells m why its packets go unanswered, for the explanation of a time-out.
func (m *Machine) Note(why error) { m.req.unanswered = why }
