package qp

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

// InStep reports whether a request from one machine to the other would simply be
// executed: both are ready, agree on the PSN and the MTU, and have nothing in hand.
// Someone else may then execute requests in their place, and report with Bypassed.
func InStep(from, to *Machine) bool {
	r := &to.resp
	return from.attr.State == ib.StateRTS && from.req.pending.count == 0 && to.receives() &&
		from.transport == to.transport && from.transport != wire.UD && !to.awaitsFirstPacket() &&
		from.attr.DestQPN == to.config.Num && to.attr.DestQPN == from.config.Num &&
		from.attr.PathMTU == to.attr.PathMTU && from.req.psn(from.req.high) == r.expected &&
		r.open == wire.Reserved && !r.holding && !r.verdict.due && !to.OwesData()
}

// Traffic is requests that were executed in place of two machines. The Fetched packets
// and bytes, which answer reads and atomics, are counted apart from the rest.
type Traffic struct {
	_                            [0]func()
	Requests, Packets, Bytes     uint64
	FetchedPackets, FetchedBytes uint64
}

// Bypassed accounts for successful traffic between two machines that were InStep.
func Bypassed(from, to *Machine, t Traffic) {
	from.req.origin = from.req.origin.Add(t.Packets + t.FetchedPackets)
	from.stats.Requests += t.Requests
	to.resp.expected = to.resp.expected.Add(t.Packets + t.FetchedPackets)
	to.resp.msn += uint32(t.Requests)

	count := func(sender, receiver *Stats, packets, bytes uint64) {
		sender.PacketsSent, receiver.PacketsReceived = sender.PacketsSent+packets, receiver.PacketsReceived+packets
		sender.BytesSent, receiver.BytesReceived = sender.BytesSent+bytes, receiver.BytesReceived+bytes
	}
	count(&from.stats, &to.stats, t.Packets, t.Bytes)
	count(&to.stats, &from.stats, t.FetchedPackets, t.FetchedBytes)
}
