//go:build linux

package softroce

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

const (
	immediate = 0x01020384
	// margin is how much on either side of a destination must stay as it was. It leaves the data unaligned.
	margin = 13
	// long takes several of softhca's batches and read requests, and ends in a short, padded packet.
	long = 400<<10 + 3
)

var (
	sends  = []verbs.Opcode{verbs.OpSend, verbs.OpSendWithImm}
	writes = []verbs.Opcode{verbs.OpRDMAWrite, verbs.OpRDMAWriteWithImm}
	// shortLengths give every amount of padding, and each kind of packet at a path MTU of 1024.
	shortLengths = []int{0, 1, 2, 1023, 1024, 1025, 3072}
)

func testReliable(t *testing.T, r roles) {
	p := r.connect(t, verbs.RC, nil)
	p.transferAll(append(shortLengths, long), sends, writes, []verbs.Opcode{verbs.OpRDMARead})
}

func testUnreliable(t *testing.T, r roles) {
	// The longest is more than a batch, and less than a queue on the way could lose.
	r.connect(t, verbs.UC, nil).transferAll(append(shortLengths, 70<<10), sends, writes)
}

func testDatagrams(t *testing.T, r roles) {
	r.connect(t, verbs.UD, nil).transferAll([]int{0, 1, 2, 1023, 4096}, sends)
}

func testPathMTUs(t *testing.T, r roles) {
	for _, mtu := range []verbs.MTU{verbs.MTU256, verbs.MTU512, verbs.MTU2048, verbs.MTU4096} {
		p := r.connect(t, verbs.RC, func(cfg *verbs.ConnectConfig) { cfg.PathMTU = mtu })
		p.transferAll([]int{mtu.Bytes(), 130 << 10}, []verbs.Opcode{verbs.OpRDMAWriteWithImm, verbs.OpRDMARead})
	}
}

func (p *pair) transferAll(lengths []int, groups ...[]verbs.Opcode) {
	for _, group := range groups {
		for _, op := range group {
			for _, length := range lengths {
				p.transfer(op, length)
			}
		}
	}
}

// transfer moves one message, and checks the completions, the memory and the daemon's count of bytes.
func (p *pair) transfer(op verbs.Opcode, length int) {
	t := p.t
	defer func(failed bool) {
		if !failed && t.Failed() {
			t.Logf("that was a %v of %d B", op, length)
		}
	}(t.Failed())
	from, to, header := p.requester, p.responder, 0
	if op == verbs.OpRDMARead {
		from, to = to, from
	}
	if p.kind == verbs.UD {
		header = verbs.GRHSize
	}
	data, want := p.fill(from, margin, length), p.fill(to, 0, margin+header+length+margin)
	copy(want[margin+header:], data)
	before := p.daemon.Counts()

	if op != verbs.OpRDMAWrite && op != verbs.OpRDMARead {
		p.responder.receive(margin, header+length+margin)
	}
	p.requester.post(request{op: op, offset: margin, length: length, remote: p.target(margin), imm: immediate})
	switch op {
	case verbs.OpRDMARead:
		wantSuccess(t, p.requester, verbs.WCRDMARead)
	case verbs.OpRDMAWrite:
		wantSuccess(t, p.requester, verbs.WCRDMAWrite)
		if p.kind == verbs.UC { // nothing says that it has arrived
			rig.Eventually(t, "the write", func() bool { return bytes.Equal(to.load(0, len(want)), want) })
		}
	case verbs.OpRDMAWriteWithImm:
		wantSuccess(t, p.requester, verbs.WCRDMAWrite)
		p.wantArrival(verbs.WCRecvRDMAWithImm, length, true)
	default:
		wantSuccess(t, p.requester, verbs.WCSend)
		p.wantArrival(verbs.WCRecv, header+length, op == verbs.OpSendWithImm)
	}
	if header > 0 {
		grh := to.load(margin, header)
		p.wantAddresses(grh)
		copy(want[margin:], grh)
	}
	wantMemory(t, to, 0, want)

	after := p.daemon.Counts()
	counted := after.BytesReceived - before.BytesReceived
	if _, own := from.(*ownEnd); own {
		counted = after.BytesSent - before.BytesSent
	}
	if counted < uint64(length) {
		t.Fatalf("the daemon has counted only %d B", counted)
	}
}

func (p *pair) wantArrival(op verbs.WCOpcode, length int, withImm bool) {
	p.t.Helper()
	switch wc := wantSuccess(p.t, p.responder, op); {
	case wc.ByteLen != length:
		p.t.Fatalf("received %d B, want %d", wc.ByteLen, length)
	case (wc.Flags&verbs.WCWithImm != 0) != withImm || withImm && wc.Imm != immediate:
		p.t.Fatalf("received flags %v and immediate data %#x", wc.Flags, wc.Imm)
	case p.kind == verbs.UD && (wc.Flags&verbs.WCGRH == 0 || wc.SrcQPN != p.requester.identity().QPN):
		p.t.Fatalf("received flags %v from qp %v, want a GRH from %v", wc.Flags, wc.SrcQPN, p.requester.identity().QPN)
	}
}

// wantAddresses checks a datagram's GRH. The header of either IP version ends it, and ends with the two addresses.
func (p *pair) wantAddresses(grh []byte) {
	p.t.Helper()
	source, destination := p.guest, p.host
	if p.softhcaRequests {
		source, destination = destination, source
	}
	if !bytes.HasSuffix(grh, append(source.AsSlice(), destination.AsSlice()...)) {
		p.t.Fatalf("the GRH is %x, want one from %v to %v", grh, source, destination)
	}
}

func word(value uint64) []byte { return binary.NativeEndian.AppendUint64(nil, value) }

func testAtomics(t *testing.T, r roles) {
	p := r.connect(t, verbs.RC, nil)
	// No two bytes are alike, so that a mistake in their order shows.
	const first, addend, swapped = 0x01020304050607f8, 0x1020304050607080, 0xf1e2d3c4b5a69788
	value := uint64(first)
	p.responder.store(0, word(value))
	for _, step := range []struct {
		request
		completion verbs.WCOpcode
		leaves     uint64
	}{
		{request{op: verbs.OpFetchAdd, operand: addend}, verbs.WCFetchAdd, first + addend},
		{request{op: verbs.OpCompareSwap, operand: first, swap: swapped}, verbs.WCCompareSwap, first + addend},
		{request{op: verbs.OpCompareSwap, operand: first + addend, swap: swapped}, verbs.WCCompareSwap, swapped},
		{request{op: verbs.OpFetchAdd, operand: addend}, verbs.WCFetchAdd, swapped + addend - 1<<64},
	} {
		step.length, step.remote = 8, p.target(0)
		p.fill(p.requester, 0, 8)
		p.requester.post(step.request)
		wantSuccess(t, p.requester, step.completion)
		wantMemory(t, p.requester, 0, word(value))
		value = step.leaves
		wantMemory(t, p.responder, 0, word(value))
	}
}

func testPipeline(t *testing.T, r roles) { r.connect(t, verbs.RC, nil).pipeline() }

// pipeline posts many requests without waiting. Each round writes a block, reads it back, and counts itself.
func (p *pair) pipeline() {
	const (
		rounds, block = 8, 40<<10 + 8
		copies        = rounds * block // where the requester reads to
		counts        = 2 * copies
	)
	data := p.fill(p.requester, 0, counts+rounds*8)[:copies]
	p.fill(p.responder, 0, copies)
	p.responder.store(counts, word(0))
	for i := range rounds {
		p.requester.post(request{op: verbs.OpRDMAWrite, offset: i * block, length: block, remote: p.target(i * block)})
		p.requester.post(request{op: verbs.OpRDMARead, offset: copies + i*block, length: block, remote: p.target(i * block)})
		p.requester.post(request{op: verbs.OpFetchAdd, offset: counts + i*8, length: 8, remote: p.target(counts), operand: 1})
	}
	for i := range rounds {
		wantSuccess(p.t, p.requester, verbs.WCRDMAWrite)
		wantSuccess(p.t, p.requester, verbs.WCRDMARead)
		wantSuccess(p.t, p.requester, verbs.WCFetchAdd)
		wantMemory(p.t, p.requester, counts+i*8, word(uint64(i)))
	}
	wantMemory(p.t, p.responder, 0, data)
	wantMemory(p.t, p.requester, copies, data)
	wantMemory(p.t, p.responder, counts, word(rounds))
}
