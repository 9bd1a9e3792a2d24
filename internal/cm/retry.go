package cm

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
)

// What Linux announces, so that its peers behave here as they do there.
const (
	responseTimeout ib.AckTimeout = 20
	maxRetries                    = 15
	serviceTimeout  ib.AckTimeout = 24
	ackDelay        ib.AckTimeout = 15
	ackTimeout      ib.AckTimeout = 17
	hopLimit                      = 64
	rate10G                       = 3
)

// A message is repeated soon at first, in case it was merely lost. These are fractions
// of the whole time-out, which come to the maxRetries that a REQ announces.
const (
	firstWait   = 256
	longestWait = 12
)

// retry is the timer of a message that needs an answer.
type retry struct {
	wait, askedAt, giveUpAt time.Duration
	received                bool  // an MRA has come for it
	trouble                 error // what the network has said of it
}

// ask sends a message, and repeats it until the state changes.
func (id *ID) ask(now time.Duration, next state, m wire.CM) {
	id.enter(next)
	id.last, id.retry = m, retry{wait: id.manager.timeout / firstWait, askedAt: now, giveUpAt: now + id.manager.timeout}
	id.send(m)
	id.user.SetTimer(now + id.wait)
}

// beMorePatient takes in an MRA. Each repeat draws another, so only the first counts, or the wait would have no end.
func (id *ID) beMorePatient(now time.Duration, needs ib.AckTimeout) {
	if !id.received {
		id.received, id.giveUpAt = true, max(id.giveUpAt, now+min(needs, serviceTimeout).Duration())
	}
}

func (id *ID) stop() { id.user.SetTimer(0) }

func (id *ID) awaitsAnswer() bool {
	return id.state == requested || id.state == accepted || id.state == disconnecting
}

// rest keeps id for as long as packets of its exchange may still be on their way.
func (id *ID) rest(now time.Duration, next state) {
	id.enter(next)
	id.user.SetTimer(now + ackTimeout.Duration())
}

// HandleTimeout acts on the timer that id has set.
func (id *ID) HandleTimeout(now time.Duration) {
	switch {
	case id.state == timewait:
		id.enter(closed)
		id.notify(ctl.CMEvent{Type: ctl.CMTimewaitExit}, nil)
	case id.state == lingering:
		id.enter(closed)
	case !id.awaitsAnswer():
	case now >= id.giveUpAt:
		waited := (id.giveUpAt - id.askedAt).Round(time.Millisecond)
		id.giveUp(now, errs.New(syscall.ETIMEDOUT, "%v gave no answer in %v: %s", id.Remote, waited, id.whySilent()))
	default:
		id.send(id.last)
		id.wait = min(2*id.wait, id.manager.timeout/longestWait)
		id.user.SetTimer(min(now+id.wait, id.giveUpAt))
	}
}

func (id *ID) whySilent() string {
	switch {
	case id.received && id.state == accepted:
		return "the reply has arrived, but the program there is stopped, or does not take its events"
	case id.received:
		return "the message has arrived, but the program there is stopped, or neither accepts nor rejects"
	case id.trouble != nil:
		return id.trouble.Error()
	case id.state == disconnecting:
		return "its program has not disconnected in turn, or packets are lost"
	case id.Path.LID != 0:
		return fmt.Sprintf("a port is down, a link or a rule of \"hcactl fault list\" loses its messages, or the listener has %d requests to answer already", Backlog)
	}
	return fmt.Sprintf("its daemon is not running, a firewall drops UDP port %d, or the listener has %d requests to answer already; "+
		"\"hcactl ping %v\" tells which", wire.UDPPort, Backlog, wire.Address(id.Path.GID))
}

func (id *ID) giveUp(now time.Duration, why error) {
	e := ctl.CMEvent{Type: ctl.CMUnreachable, Status: -int32(errs.Errno(why))}
	if id.state == disconnecting {
		e.Type = ctl.CMDisconnected
		id.rest(now, timewait)
	} else {
		id.withdraw(now, ReasonTimeout, nil)
		id.flush(why)
	}
	id.notify(e, why)
}

// TurnedBack takes in that the network has refused a message of this host's, of which m is the start.
func (m *Manager) TurnedBack(now time.Duration, to Path, start *wire.CM, why error) {
	id := m.byLocal[start.LocalID]
	switch {
	case id == nil || id.Path != to || !id.awaitsAnswer() || id.last.Kind != start.Kind:
	case errors.Is(why, syscall.EPERM): // a firewall's rule may drop only some
		id.trouble = why
	default:
		id.giveUp(now, errs.New(syscall.EHOSTUNREACH, "%v", why))
	}
}
