package qp

import (
	"fmt"

	"github.com/softhca/softhca/ib"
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
		return fmt.Errorf("the peer, qp %v, expects PSN %v and got %v; its RQPSN must equal this end's SQPSN",
			m.config.Num, m.resp.expected, p.PSN)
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

// Note tells m why its packets go unanswered, for the explanation of a time-out.
func (m *Machine) Note(why error) { m.req.unanswered = why }
