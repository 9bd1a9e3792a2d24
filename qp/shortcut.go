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

// Bypassed accounts for requests that were executed, with success, in place of two
// machines that were InStep. The counters take all their traffic as going one way.
func Bypassed(from, to *Machine, requests, packets, bytes uint64) {
	from.req.origin = from.req.origin.Add(packets)
	from.stats.Requests += requests
	from.stats.PacketsSent += packets
	from.stats.BytesSent += bytes

	to.resp.expected = to.resp.expected.Add(packets)
	to.resp.msn += uint32(requests)
	to.stats.PacketsReceived += packets
	to.stats.BytesReceived += bytes
}
