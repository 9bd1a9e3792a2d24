package qp

import "github.com/softhca/softhca/internal/wire"

// NAK is a kind of negative acknowledgement.
type NAK uint8

// The kinds, of which all but the first are in the order of their codes.
const (
	NAKNotReady NAK = iota
	NAKSequence
	NAKInvalidRequest
	NAKRemoteAccess
	NAKRemoteOp
	naks
)

var nakNames = [naks]string{"rnr", "sequence", "invalid_request", "remote_access", "remote_operation"}

func (n NAK) String() string { return nakNames[n] }

// Stats counts what a machine has done since it was made. Bytes are those of payloads.
type Stats struct {
	_                      [0]func()
	Requests               uint64 // completed without error
	PacketsSent, BytesSent uint64
	PacketsReceived        uint64
	BytesReceived          uint64
	PacketsResent          uint64 // requests, or the responses that they ask for again
	// Each of these made the requester send again, or give up.
	Timeouts, Probes, SequenceErrors uint64
	NAKsSent, NAKsReceived           [naks]uint64
	Drops                            [verdicts]uint64 // by Verdict
}

// Stats returns the counters.
func (m *Machine) Stats() Stats { return m.stats }

// Add adds times × other to s.
func (s *Stats) Add(other *Stats, times int) {
	add := func(to *uint64, n uint64) { *to += n * uint64(times) }
	add(&s.Requests, other.Requests)
	add(&s.PacketsSent, other.PacketsSent)
	add(&s.BytesSent, other.BytesSent)
	add(&s.PacketsReceived, other.PacketsReceived)
	add(&s.BytesReceived, other.BytesReceived)
	add(&s.PacketsResent, other.PacketsResent)
	add(&s.Timeouts, other.Timeouts)
	add(&s.Probes, other.Probes)
	add(&s.SequenceErrors, other.SequenceErrors)
	for n := range naks {
		add(&s.NAKsSent[n], other.NAKsSent[n])
		add(&s.NAKsReceived[n], other.NAKsReceived[n])
	}
	for v := range verdicts {
		add(&s.Drops[v], other.Drops[v])
	}
}

func countNAK(counts *[naks]uint64, s wire.Syndrome) {
	if s.IsRNR() {
		counts[NAKNotReady]++
	} else if s >= wire.NAKSequence && s <= wire.NAKRemoteOp {
		counts[NAKSequence+NAK(s-wire.NAKSequence)]++
	}
}

func (m *Machine) countSent(p *Packet) {
	m.stats.PacketsSent += p.Count
	m.stats.BytesSent += p.Length
}
