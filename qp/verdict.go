package qp

import "fmt"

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
	verdicts
)

var verdictNames = [verdicts]string{
	"accepted", "wrong_state", "duplicate", "out_of_sequence", "awaiting_resend", "stale_response", "unreadable",
}

func (v Verdict) String() string { return verdictNames[v] }

// ExplainVerdict says why m did not execute p, if that may be why its sender times
// out. Otherwise it returns nil.
func (m *Machine) ExplainVerdict(v Verdict, p *Packet) error {
	switch v {
	case WrongState:
		if m.failure != nil {
			return fmt.Errorf("the peer, qp %v, is in ERR: %w", m.config.Num, m.failure)
		}
		return fmt.Errorf("the peer, qp %v, is in %v, and drops packets until it reaches RTR", m.config.Num, m.attr.State)
	case Duplicate, OutOfSequence:
		return fmt.Errorf("the peer, qp %v, expects PSN %v and got %v; its RQPSN must equal this end's SQPSN",
			m.config.Num, m.resp.expected, p.PSN)
	default:
		return nil
	}
}

// Note tells m why its packets go unanswered, for the explanation of a time-out.
func (m *Machine) Note(why error) { m.req.unanswered = why }
