package ib

import "time"

// QPType is a queue pair's transport service (enum ibv_qp_type).
type QPType uint8

// The transport services.
const (
	RC QPType = 2 // reliable connection
	UC QPType = 3 // unreliable connection
	UD QPType = 4 // unreliable datagram
)

var qpTypeNames = map[QPType]string{RC: "RC", UC: "UC", UD: "UD"}

func (t QPType) String() string { return enumName(qpTypeNames, "QPType", t) }

// QPState is the state of a queue pair (enum ibv_qp_state).
type QPState uint8

// The states of a queue pair.
const (
	StateReset QPState = iota
	StateInit          // receives may be posted
	StateRTR           // ready to receive
	StateRTS           // ready to send
	StateSQD           // send queue drained: no new request starts
	StateSQE           // send queue error
	StateErr           // all work is flushed
)

var qpStateNames = map[QPState]string{
	StateReset: "RESET", StateInit: "INIT", StateRTR: "RTR", StateRTS: "RTS",
	StateSQD: "SQD", StateSQE: "SQE", StateErr: "ERR",
}

func (s QPState) String() string { return enumName(qpStateNames, "QPState", s) }

// AttrMask says which fields of a QPAttr are meant (enum ibv_qp_attr_mask).
type AttrMask uint32

// Each bit stands for the QPAttr field of the same name, where there is one.
const (
	AttrState AttrMask = 1 << iota
	AttrCurState
	AttrEnSQDAsyncNotify
	AttrAccessFlags
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrAV
	AttrPathMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrRQPSN
	AttrMaxRdAtomic
	AttrAltPath
	AttrMinRNRTimer
	AttrSQPSN
	AttrMaxDestRdAtomic
	AttrPathMigState
	AttrCap
	AttrDestQPN
)

var attrNames = map[AttrMask]string{
	AttrState: "AttrState", AttrCurState: "AttrCurState", AttrEnSQDAsyncNotify: "AttrEnSQDAsyncNotify",
	AttrAccessFlags: "AttrAccessFlags", AttrPKeyIndex: "AttrPKeyIndex", AttrPort: "AttrPort",
	AttrQKey: "AttrQKey", AttrAV: "AttrAV", AttrPathMTU: "AttrPathMTU", AttrTimeout: "AttrTimeout",
	AttrRetryCount: "AttrRetryCount", AttrRNRRetry: "AttrRNRRetry", AttrRQPSN: "AttrRQPSN",
	AttrMaxRdAtomic: "AttrMaxRdAtomic", AttrAltPath: "AttrAltPath", AttrMinRNRTimer: "AttrMinRNRTimer",
	AttrSQPSN: "AttrSQPSN", AttrMaxDestRdAtomic: "AttrMaxDestRdAtomic", AttrPathMigState: "AttrPathMigState",
	AttrCap: "AttrCap", AttrDestQPN: "AttrDestQPN",
}

func (m AttrMask) String() string { return flagNames(attrNames, m) }

// AckTimeout is the code, 0 to 31, for how long a requester waits for an acknowledgement.
type AckTimeout uint8

// Duration is 4.096 µs × 2^t. Code 0 gives 0, which means to wait for ever.
func (t AckTimeout) Duration() time.Duration {
	if t == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << (t & 31)
}

// RNRTimer is the code, 0 to 31, for how long a sender must wait after finding no receive posted.
type RNRTimer uint8

// Duration grows from 10 µs at code 1 to 491.52 ms at code 31. Code 0 is the longest: 655.36 ms.
func (t RNRTimer) Duration() time.Duration {
	const step = 10 * time.Microsecond
	switch t &= 31; {
	case t == 0:
		return step << 16
	case t == 1:
		return step
	case t%2 == 0:
		return step << (t / 2)
	default:
		return 3 * step << (t/2 - 1)
	}
}

// RNRRetryForever is the RNRRetry that never gives up.
const RNRRetryForever = 7

// QPCap holds the sizes of a queue pair (struct ibv_qp_cap).
type QPCap struct {
	_             [0]func()
	MaxSendWR     int
	MaxRecvWR     int
	MaxSendSGE    int
	MaxRecvSGE    int
	MaxInlineData int
}

// QPAttr holds the attributes of a queue pair (struct ibv_qp_attr).
type QPAttr struct {
	_               [0]func()
	State           QPState
	CurState        QPState // the state that the caller takes it to be in
	AccessFlags     Access  // what the peer may do
	PKeyIndex       int
	Port            int
	QKey            QKey
	AV              AHAttr
	PathMTU         MTU
	DestQPN         QPN
	RQPSN           PSN // the next PSN expected; must equal the peer's SQPSN
	SQPSN           PSN // the next PSN to send
	Timeout         AckTimeout
	RetryCount      int // resends after a time-out, 0 to 7
	RNRRetry        int // resends after finding no receive, 0 to 6, or RNRRetryForever
	MinRNRTimer     RNRTimer
	MaxRdAtomic     int // reads and atomics that this end may have in flight
	MaxDestRdAtomic int // reads and atomics that the peer may have in flight
	// EnSQDAsyncNotify asks for EventSQDrained after a move to SQD.
	EnSQDAsyncNotify bool

	// These are reported by a query, and cannot be set.
	SQDraining bool
	Cap        QPCap
}
