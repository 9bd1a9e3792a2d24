package wire

import "github.com/softhca/softhca/ib"

// Syndrome is the verdict in an acknowledgement.
type Syndrome uint8

// The syndromes that carry no value.
const (
	AckUnlimited      Syndrome = 0x1f // an ACK that sets no credit limit
	NAKSequence       Syndrome = 0x60
	NAKInvalidRequest Syndrome = 0x61
	NAKRemoteAccess   Syndrome = 0x62
	NAKRemoteOp       Syndrome = 0x63
)

const (
	syndromeClass Syndrome = 0xe0
	classRNR      Syndrome = 0x20
)

// RNR returns the syndrome that says to wait for t and send again.
func RNR(t ib.RNRTimer) Syndrome { return classRNR | Syndrome(t)&^syndromeClass }

// IsAck reports whether s is an ACK, whatever its credits.
func (s Syndrome) IsAck() bool { return s&syndromeClass == 0 }

// IsRNR reports whether s says that the receiver is not ready.
func (s Syndrome) IsRNR() bool { return s&syndromeClass == classRNR }

// Timer returns the wait in an RNR syndrome.
func (s Syndrome) Timer() ib.RNRTimer { return ib.RNRTimer(s &^ syndromeClass) }
