//go:build linux

package qp_test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
)

func TestLocalErrorsComeInOrder(t *testing.T) {
	badKey := func(_ *pair, r *ring.Request) { r.SGList[0].LKey++ }
	for name, c := range map[string]struct {
		op     ib.Opcode
		n      int
		spoil  func(*pair, *ring.Request)
		status ib.Status
		words  string
	}{
		"lkey":        {ib.OpRDMAWrite, 8, badKey, ib.StatusLocProtErr, "no region with that key"},
		"read lkey":   {ib.OpRDMARead, 8, badKey, ib.StatusLocProtErr, "no region with that key"},
		"atomic lkey": {ib.OpFetchAdd, 8, badKey, ib.StatusLocProtErr, "no region with that key"},
		"opcode":      {0, 8, nil, ib.StatusLocQPOpErr, "no such operation"},
		"atomic size": {ib.OpFetchAdd, 4, nil, ib.StatusLocLenErr, "exactly 8"},
		"late entry": {ib.OpRDMAWrite, 5 * mtu, func(p *pair, r *ring.Request) {
			r.SGList = append(r.SGList, p.a.list(memSize, 1)...)
		}, ib.StatusLocProtErr, "1 B past"},
		"read-only": {ib.OpRDMARead, 8, func(p *pair, r *ring.Request) {
			r.SGList[0].LKey, _ = p.a.register(p.a.mem, 0)
		}, ib.StatusLocProtErr, "without AccessLocalWrite"},
		"too long":    {ib.OpSend, 0, func(_ *pair, r *ring.Request) { r.SGList[0].Length = 1<<31 + 1 }, ib.StatusLocLenErr, "2 GiB"},
		"inline read": {ib.OpRDMARead, 0, func(_ *pair, r *ring.Request) { r.Inline = []byte{1} }, ib.StatusLocQPOpErr, "inline"},
	} {
		eachBurst(t, name, nil, func(t *testing.T, p *pair) {
			p.lose("write:0") // the error must wait even for a retry
			p.post(ib.OpRDMAWrite, 0, 8)
			r := p.post(c.op, mtu, c.n)
			r.Flags = 0 // an error needs no request for a completion
			if c.spoil != nil {
				c.spoil(p, r)
			}
			if c.op == ib.OpFetchAdd && c.status == ib.StatusLocProtErr { // it runs before its result finds no place
				r.Operand = 5
				word := p.b.before[mtu:]
				binary.NativeEndian.PutUint64(word, binary.NativeEndian.Uint64(word)+r.Operand)
			}
			p.post(ib.OpRDMAWrite, 0, 8).Flags = 0
			p.settle()
			p.a.wantSent(ok, c.status, flushed)
			p.a.wantFailure(c.status, c.words)
			p.a.wantUntouched()
			p.b.wantCopied(p.a, 8)
			want(t, "responder's state", p.b.State(), ib.StateRTS)
		})
	}
}

func TestResponderRefuses(t *testing.T) {
	const invalid, access = ib.StatusRemInvReqErr, ib.StatusRemAccessErr
	badKey := func(_ *pair, r *ring.Request) { r.Remote.RKey++ }
	for name, c := range map[string]struct {
		op               ib.Opcode
		n                int
		attr             func(a, b *ib.QPAttr)
		spoil            func(*pair, *ring.Request)
		status, received ib.Status
		words            string
	}{
		"write rkey":  {ib.OpRDMAWrite, 8, nil, badKey, access, flushed, "no region"},
		"read rkey":   {ib.OpRDMARead, 8, nil, badKey, access, flushed, "no region"},
		"immediate":   {ib.OpRDMAWriteWithImm, 8, nil, badKey, access, ib.StatusLocAccessErr, "no region"},
		"both keys":   {ib.OpFetchAdd, 8, nil, func(_ *pair, r *ring.Request) { r.Remote.RKey++; r.SGList[0].LKey++ }, access, flushed, "no region"},
		"last byte":   {ib.OpRDMAWrite, memSize, nil, func(_ *pair, r *ring.Request) { r.Remote.Addr++ }, access, flushed, "1 B past"},
		"misaligned":  {ib.OpFetchAdd, 8, nil, func(_ *pair, r *ring.Request) { r.Remote.Addr += 4; r.Remote.RKey++ }, invalid, flushed, "aligned"},
		"no right":    {ib.OpRDMAWrite, 0, func(_, b *ib.QPAttr) { b.AccessFlags = 0 }, nil, invalid, flushed, "lack AccessRemoteWrite"},
		"no reads":    {ib.OpRDMARead, 8, func(_, b *ib.QPAttr) { b.MaxDestRdAtomic = 0 }, nil, invalid, flushed, "MaxDestRdAtomic is 0"},
		"long send":   {ib.OpSend, 9, nil, func(p *pair, _ *ring.Request) { p.b.recvs[0].SGList[0].Length = 8 }, invalid, ib.StatusLocLenErr, "9 B does not fit"},
		"receive key": {ib.OpSend, 8, nil, func(p *pair, _ *ring.Request) { p.b.recvs[0].SGList[0].LKey++ }, ib.StatusRemOpErr, ib.StatusLocProtErr, "receive buffer"},
		"larger MTU":  {ib.OpRDMAWrite, 2 * mtu, func(a, _ *ib.QPAttr) { a.PathMTU = ib.MTU512 }, nil, invalid, flushed, "path MTU of 256"},
		"smaller MTU": {ib.OpSend, 8 * mtu, func(_, b *ib.QPAttr) { b.PathMTU = ib.MTU512 }, nil, invalid, invalid, "path MTU of 512"},
	} {
		eachBurst(t, name, c.attr, func(t *testing.T, p *pair) {
			p.b.postRecv(0, memSize)
			if r := p.post(c.op, 0, c.n); c.spoil != nil {
				c.spoil(p, r)
			}
			p.post(ib.OpRDMAWrite, 0, 8)
			p.run()
			p.a.wantSent(c.status, flushed)
			p.b.wantReceived(c.received)
			p.b.wantFailure(map[bool]ib.Status{true: c.status, false: c.received}[c.received == flushed], c.words)
			if p.burst > 0 { // a wire cannot carry the words
				p.a.wantFailure(c.status, c.words)
			}
			p.a.wantUntouched()
			p.b.wantUntouched()
		})
	}
}

func TestReadWithDifferingMTUs(t *testing.T) {
	for name, attr := range map[string]func(a, b *ib.QPAttr){
		"larger":  func(a, _ *ib.QPAttr) { a.PathMTU = ib.MTU512 },
		"smaller": func(_, b *ib.QPAttr) { b.PathMTU = ib.MTU512 },
	} {
		eachBurst(t, name, attr, func(t *testing.T, p *pair) {
			p.post(ib.OpRDMARead, 0, mtu) // one packet at either size
			p.post(ib.OpRDMARead, 0, 8*mtu)
			p.run()
			p.a.wantSent(ok, ib.StatusLocLenErr)
			p.a.wantFailure(ib.StatusLocLenErr, "path MTU")
			p.a.wantCopied(p.b, mtu)
		})
	}
}

func TestTooManyFetchesInFlight(t *testing.T) {
	eachBurst(t, "three for two", func(_, b *ib.QPAttr) { b.MaxDestRdAtomic = 2 }, func(t *testing.T, p *pair) {
		p.post(ib.OpRDMARead, 0, 8)
		p.post(ib.OpRDMARead, 8, 8)
		p.post(ib.OpFetchAdd, 16, 8)
		p.settle()
		p.wantTrace("read:0 read:1 add:2", "data:0 data:1 nak61:2")
		p.a.wantSent(ok, ok, ib.StatusRemInvReqErr)
		p.b.wantFailure(ib.StatusRemInvReqErr, "MaxDestRdAtomic of 2")
		p.b.wantEvents(ib.EventQPAccessErr)
		p.a.wantEvents()
		p.b.wantUntouched()
	})
}

func TestMalformedRequests(t *testing.T) {
	type packet struct {
		opcode            wire.Opcode
		payload, declared int
	}
	// The responder's user hears from the receive that the message holds, or else from an event.
	order, length, receive := []ib.EventType{ib.EventQPReqErr}, []ib.EventType{ib.EventQPAccessErr}, []ib.EventType(nil)
	for name, row := range map[string]struct {
		packets []packet // the last is at fault
		events  []ib.EventType
	}{
		"reserved opcode":       {[]packet{{0x1f, 0, 0}}, order},
		"middle without first":  {[]packet{{0x01, mtu, 0}}, order},
		"last without first":    {[]packet{{0x08, 4, 0}}, order},
		"first twice":           {[]packet{{0x00, mtu, 0}, {0x00, mtu, 0}}, receive},
		"write ends a send":     {[]packet{{0x00, mtu, 0}, {0x08, 4, 0}}, receive},
		"read within a write":   {[]packet{{0x06, mtu, 2 * mtu}, {0x0c, 0, 8}}, order},
		"short first":           {[]packet{{0x00, mtu - 4, 0}}, receive},
		"long only":             {[]packet{{0x04, mtu + 4, 0}}, receive},
		"empty last":            {[]packet{{0x00, mtu, 0}, {0x02, 0, 0}}, receive},
		"more than declared":    {[]packet{{0x0a, 8, 4}}, length},
		"less than declared":    {[]packet{{0x0a, 4, 8}}, length},
		"first is all declared": {[]packet{{0x06, mtu, mtu}}, length},
		"last comes early":      {[]packet{{0x06, mtu, 3 * mtu}, {0x08, mtu, 0}}, length},
		"read with payload":     {[]packet{{0x0c, 4, 8}}, length},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, options{})
			p.b.postRecv(0, memSize)
			for i, c := range row.packets {
				copy(p.b.before, p.b.mem)
				remote := ib.RemoteAddr{Addr: base, RKey: p.b.rkey}
				p.inject(p.b, wire.Header{Opcode: c.opcode, PSN: origin.Add(uint64(i)), Remote: remote, DMALength: uint32(c.declared)}, c.payload)
			}
			p.run()
			p.wantTrace("", fmt.Sprint("nak61:", len(row.packets)-1))
			p.b.wantEvents(row.events...)
			p.b.wantReceived(map[bool]ib.Status{true: ib.StatusRemInvReqErr, false: flushed}[row.events == nil])
			p.b.wantFailure(ib.StatusRemInvReqErr, "")
			p.b.wantUntouched()
		})
	}
}

func TestMalformedResponses(t *testing.T) {
	for name, c := range map[string]struct {
		op      ib.Opcode
		header  wire.Header
		payload int
		status  ib.Status
	}{
		"data for a write":   {ib.OpRDMAWrite, wire.Header{Opcode: 0x10}, 8, ib.StatusBadRespErr},
		"data for an atomic": {ib.OpFetchAdd, wire.Header{Opcode: 0x10}, 8, ib.StatusBadRespErr},
		"a word for a read":  {ib.OpRDMARead, wire.Header{Opcode: 0x12}, 0, ib.StatusBadRespErr},
		"reserved syndrome":  {ib.OpRDMAWrite, wire.Header{Opcode: 0x11, Syndrome: 0x40}, 0, ib.StatusBadRespErr},
		"too little data":    {ib.OpRDMARead, wire.Header{Opcode: 0x10}, 4, ib.StatusLocLenErr},
		"too much data":      {ib.OpRDMARead, wire.Header{Opcode: 0x10}, 12, ib.StatusLocLenErr},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, options{})
			p.post(c.op, 0, 8)
			p.emit()
			c.header.PSN = origin
			p.inject(p.a, c.header, c.payload)
			p.a.wantSent(c.status)
			p.a.wantUntouched()
		})
	}
}

func TestRegionGoesBeforeTheReadIsAnswered(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMARead, 0, 2*mtu)
	p.emit()
	p.deliverAll()
	p.b.registry.Withdraw(p.b.lkey)
	p.run()
	p.wantTrace("read:0", "nak62:0")
	p.a.wantSent(ib.StatusRemAccessErr)
}

// handOver passes packets as the daemon does: the receiver reads the sender's own memory.
func (p *pair) handOver() {
	var packet qp.Packet
	for _, e := range []*end{p.a, p.b, p.a, p.b} {
		for e.NextResponse(&packet) || e.NextRequest(p.now, &packet) {
			if p.peer(e).HandlePacket(p.now, &packet) == qp.Unreadable {
				e.SourceFailed(&packet)
			}
		}
	}
}

func TestUnreadableSourceIsItsOwnersFault(t *testing.T) {
	eachBurst(t, "send", nil, func(t *testing.T, p *pair) {
		p.b.postRecv(0, memSize)
		p.post(ib.OpRDMAWrite, 0, 8)
		p.post(ib.OpSend, 0, 5*mtu).SGList[0].LKey, _ = p.a.register(nil, allRights)
		p.post(ib.OpRDMAWrite, 0, 16)
		p.handOver()
		p.a.wantSent(ok, ib.StatusLocProtErr, flushed)
		p.b.wantCopied(p.a, 8)

		// The sender starts afresh. The receive that was taken waits for a message that needs it.
		attr := defaultAttr(0x12)
		attr.SQPSN = p.b.Attr().RQPSN
		p.a.moveTo(ib.StateReset)
		p.a.bringUp(attr)
		p.post(ib.OpRDMAWrite, 0, 8)
		p.run()
		p.b.wantReceived()
		p.post(ib.OpSend, 0, 8)
		p.run()
		p.b.wantReceived(ok)
	})
	eachBurst(t, "read", nil, func(t *testing.T, p *pair) {
		_, p.post(ib.OpRDMARead, 0, 5*mtu).Remote.RKey = p.b.register(nil, allRights)
		p.handOver()
		p.a.wantSent(ib.StatusRemAccessErr)
		p.b.wantFailure(ib.StatusRemAccessErr, "cannot read")
	})
}
