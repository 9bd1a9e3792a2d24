package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
)

// batch is a run of short writes between private memories, which would each cost two system calls.
// Their data is fetched ahead, as an adapter's is, and they go through their machine as if inline.
type batch struct {
	sender            *queuePair // nil between batches
	requests          [memreg.BatchCount]ring.Request
	taken, count      int
	data              []byte // of those not yet taken
	spans             []memreg.Span
	sources, landings memreg.Batch
}

// begin makes a batch of q's next requests, if there are several that suit.
func (b *batch) begin(q, peer *queuePair) bool {
	if !q.Send.Has(q.nextSend+1) || q.kind == ib.UD || !q.out.withDaemon() {
		return false
	}
	// An earlier request could still change their data, and one that is sent again should fetch it again.
	if sends, _ := q.machine.InHand(); sends > 0 || peer.machine.State() < ib.StateRTR {
		return false
	}
	memory := q.memory(q.pd)
	for b.count = 0; b.count < len(b.requests); b.count++ {
		r := &b.requests[b.count]
		if !q.Send.Get(q.nextSend+uint64(b.count), r) || r.Opcode != ib.OpRDMAWrite || len(r.SGList) != 1 {
			break
		}
		if r.Remote.RKey != b.requests[0].Remote.RKey {
			break // another region may be mapped here, and a write to it would overtake those that wait
		}
		if b.spans, _ = memory.Local(b.spans[:0], r.SGList, 0, uint64(r.SGList[0].Length), 0); len(b.spans) != 1 || !b.sources.Want(&b.spans[0]) {
			break // the machine will find what is wrong with it
		}
	}
	if b.data = b.sources.Gather(); b.data == nil {
		return false
	}
	b.sender, b.taken = q, 0
	b.landings.Hold(peer.client.registry.Space())
	return true
}

// next is NextSend within a batch.
func (b *batch) next(r *ring.Request) bool {
	if b.taken == b.count {
		return false
	}
	n := b.requests[b.taken].SGList[0].Length
	r.Inline = append(r.Inline[:0], b.data[:n]...)
	list, inline := r.SGList[:0], r.Inline
	*r = b.requests[b.taken]
	r.SGList, r.Inline, b.data = list, inline, b.data[n:]
	b.taken++
	return true
}

// end must come before any completion is published.
func (b *batch) end() {
	b.landings.Release()
	if q := b.sender; b.taken > 0 && q.Send.Has(q.nextSend) {
		q.client.adapter.schedule(q)
	}
	b.sender = nil
}
