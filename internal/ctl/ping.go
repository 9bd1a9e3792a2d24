package ctl

import (
	"time"

	"github.com/softhca/softhca/ib"
)

// Ping has a RoCE port send one probe.
type Ping struct {
	Device  int64 // or AnyDevice
	Peer    Addr
	Timeout time.Duration
	// MTU is the size of the probe and its echo. With 0 they are tiny.
	MTU ib.MTU
	// Standard sends a connection manager's lookup in its place, which every RoCE host answers.
	Standard bool
}

// PingOutcome says what became of a probe.
type PingOutcome uint8

// The outcomes.
const (
	PingUnanswered PingOutcome = iota
	PingAnswered
	PingOneWay     // the peer got it, and its answer to port 4791 did not arrive
	PingTurnedBack // the Text says why
	PingOwn        // the address is one of the daemon's own ports
)

// Pong answers Ping.
type Pong struct {
	Outcome      PingOutcome
	RoundTrip    time.Duration
	Local        Addr
	MTU, PeerMTU ib.MTU // of the ports; the peer's is 0 unless it is a daemon that has answered
}
