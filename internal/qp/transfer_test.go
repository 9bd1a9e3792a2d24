//go:build linux

package qp_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
)

var native = binary.NativeEndian

func TestSegmentation(t *testing.T) {
	for _, c := range []struct {
		op   ib.Opcode
		n    int
		want string // opcode/payload of each packet; ! is AckReq, * is Solicited
	}{
		{ib.OpSend, 0, "04/0!* 11/0"},
		{ib.OpSend, mtu, "04/256!* 11/0"},
		{ib.OpSend, mtu + 1, "00/256 02/1!* 11/0"},
		{ib.OpSend, 3 * mtu, "00/256 01/256 02/256!* 11/0"},
		{ib.OpSendWithImm, 5, "05/5!* 11/0"},
		{ib.OpSendWithImm, 2*mtu + 3, "00/256 01/256 03/3!* 11/0"},
		{ib.OpRDMAWrite, 0, "0a/0! 11/0"},
		{ib.OpRDMAWrite, 2*mtu + 2, "06/256 07/256 08/2! 11/0"},
		{ib.OpRDMAWriteWithImm, 7, "0b/7!* 11/0"},
		{ib.OpRDMAWriteWithImm, 2 * mtu, "06/256 09/256!* 11/0"},
		{ib.OpRDMARead, 0, "0c/0! 10/0"},
		{ib.OpRDMARead, mtu, "0c/0! 10/256"},
		{ib.OpRDMARead, 2*mtu + 1, "0c/0! 0d/256 0e/256 0f/1"},
		{ib.OpCompareSwap, 8, "13/0! 12/0"},
		{ib.OpFetchAdd, 8, "14/0! 12/0"},
	} {
		p := newPair(t, options{})
		p.b.postRecv(0, memSize)
		p.post(c.op, 0, c.n).Flags |= ib.SendSolicited
		p.settle()
		got := ""
		for _, f := range p.log {
			got += fmt.Sprintf(" %02x/%d", uint8(f.Opcode), f.Length) +
				map[bool]string{true: "!"}[f.AckReq] + map[bool]string{true: "*"}[f.Solicited]
			want(t, "destination", f.DestQPN, f.from.Attr().DestQPN)
		}
		want(t, fmt.Sprintf("%v of %d B", c.op, c.n), got[1:], c.want)
		p.a.wantSent(ok)
	}
}

func TestDataAndCompletions(t *testing.T) {
	const imm = 0xabc00
	for _, n := range []int{0, 1, mtu - 1, mtu, mtu + 1, 7*mtu + 13, memSize} {
		size := uint32(n)
		for op, c := range map[ib.Opcode]struct {
			sent     ring.Completion
			received []ring.Completion
		}{
			ib.OpSend:        {ring.Completion{Opcode: ib.WCSend}, []ring.Completion{{Opcode: ib.WCRecv, ByteLen: size}}},
			ib.OpSendWithImm: {ring.Completion{Opcode: ib.WCSend}, []ring.Completion{{Opcode: ib.WCRecv, ByteLen: size, Flags: uint8(ib.WCWithImm), Imm: imm}}},
			ib.OpRDMAWrite:   {sent: ring.Completion{Opcode: ib.WCRDMAWrite}},
			ib.OpRDMARead:    {sent: ring.Completion{Opcode: ib.WCRDMARead, ByteLen: size}},
			ib.OpRDMAWriteWithImm: {
				ring.Completion{Opcode: ib.WCRDMAWrite},
				[]ring.Completion{{Opcode: ib.WCRecvRDMAWithImm, ByteLen: size, Flags: uint8(ib.WCWithImm), Imm: imm}},
			},
		} {
			eachBurst(t, fmt.Sprint(op, "/", n), nil, func(t *testing.T, p *pair) {
				p.b.postRecv(0, 0).SGList = slices.Concat(p.b.list(0, 3), p.b.list(3, 0), p.b.list(3, memSize-3))
				p.post(op, 0, 0).SGList = slices.Concat(p.a.list(0, n/3), p.a.list(n/3, n-n/3))
				p.settle()
				p.a.wantSent(ok)
				want(t, "send completion", p.a.sent[0], c.sent)
				want(t, "receive completions", fmt.Sprint(p.b.received), fmt.Sprint(c.received))
				from, to := p.a, p.b
				if op == ib.OpRDMARead {
					from, to = to, from
				}
				from.wantUntouched()
				to.wantCopied(from, n)
				next := origin.Add(uint64(max(1, (n+mtu-1)/mtu)))
				want(t, "SQPSN", p.a.Attr().SQPSN, next)
				want(t, "RQPSN", p.b.Attr().RQPSN, next)
				want(t, "time taken", p.now, 0)
			})
		}
	}
}

func TestInlineAndUnsignaled(t *testing.T) {
	eachBurst(t, "write", nil, func(t *testing.T, p *pair) {
		r := p.post(ib.OpRDMAWrite, 0, 0)
		r.SGList, r.Inline, r.Flags = nil, p.a.before[:mtu+9], 0
		p.settle()
		p.a.wantSent()
		p.b.wantCopied(p.a, mtu+9)
		want(t, "requests", p.a.Stats().Requests, 1)
	})
}

func TestPSNWraps(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMAWrite, 0, 4*mtu)
	p.settle()
	for i, psn := range []ib.PSN{0xfffffe, 0xffffff, 0, 1, 1} {
		want(t, "PSN", p.log[i].PSN, psn)
	}
}

func TestLongMessageAsksForAcks(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMAWrite, 0, 100*mtu)
	p.emit()
	for _, f := range p.flight {
		p.deliver(f)
		p.emit()
	}
	acks := p.framesFrom(p.b)
	want(t, "acknowledgements", fmt.Sprint(acks), "[ack:63 ack:99]")
	want(t, "MSN within the first message", acks[0].MSN, 0)
	want(t, "MSN after it", acks[1].MSN, 1)
}

func TestAcksCoalesceAndCountMessages(t *testing.T) {
	p := newPair(t, options{})
	for _, op := range []ib.Opcode{ib.OpRDMAWrite, ib.OpRDMARead, ib.OpFetchAdd, ib.OpRDMAWrite, ib.OpRDMAWrite} {
		p.post(op, 0, 8)
	}
	p.settle()
	p.wantTrace("write:0 read:1 add:2 write:3 write:4", "data:1 old:2 ack:4")
	for i, msn := range []uint32{2, 3, 5} {
		want(t, "MSN", p.framesFrom(p.b)[i].MSN, msn)
	}
	p.a.wantSent(ok, ok, ok, ok, ok)
}

func TestFetchAddByteOrder(t *testing.T) {
	p := newPair(t, options{})
	native.PutUint64(p.b.mem, 0x0102030405060708)
	p.post(ib.OpFetchAdd, 0, 8).Operand = 0x10f8
	p.settle()
	want(t, "result", native.Uint64(p.a.mem), 0x0102030405060708)
	want(t, "target", native.Uint64(p.b.mem), 0x0102030405061800)
	want(t, "operand on the wire", fmt.Sprintf("%x", p.log[0].bytes[24:32]), "00000000000010f8")
	want(t, "result on the wire", fmt.Sprintf("%x", p.log[1].bytes[16:]), "0102030405060708")
	want(t, "completion", p.a.sent[0], ring.Completion{Opcode: ib.WCFetchAdd, ByteLen: 8})
}

func TestFetchesStall(t *testing.T) {
	for name, c := range map[string]struct {
		limit int
		last  ib.Opcode
		flags ib.SendFlags
		want  string // sent before any response
	}{
		"a write passes reads":        {2, ib.OpRDMAWrite, 0, "read:0 add:1 write:2"},
		"a fence holds it":            {2, ib.OpRDMAWrite, ib.SendFence, "read:0 add:1"},
		"a third fetch waits":         {2, ib.OpRDMARead, 0, "read:0 add:1"},
		"a stalled fetch holds later": {1, ib.OpRDMAWrite, 0, "read:0"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, options{attr: func(a, b *ib.QPAttr) { a.MaxRdAtomic, b.MaxDestRdAtomic = c.limit, c.limit }})
			p.post(ib.OpRDMARead, 0, 8)
			p.post(ib.OpFetchAdd, 8, 8)
			p.post(c.last, 16, 8).Flags |= c.flags
			p.emit()
			p.wantTrace(c.want, "")
			p.settle()
			p.a.wantSent(ok, ok, ok)
		})
	}
}

// hollow is memory that allows everything and holds nothing.
type hollow struct{}

func (hollow) Local(s []memreg.Span, _ []ib.SGE, _, _ uint64, _ ib.Access) ([]memreg.Span, error) {
	return s, nil
}

func (hollow) Remote(s []memreg.Span, _ ib.RemoteAddr, _, _, _ uint64, _ ib.Access) ([]memreg.Span, error) {
	return s, nil
}

// 2 GiB at MTU 256 take half of all PSNs: one more in flight, and a resend would look new.
func TestLargestMessageFillsTheWindow(t *testing.T) {
	const size, psns = 1 << 31, 1 << 23
	for op, loss := range map[ib.Opcode]string{ib.OpSend: "ack:8388607", ib.OpRDMAWrite: "ack:8388607", ib.OpRDMARead: "data.F:0"} {
		for _, losses := range [][]string{nil, {loss}} {
			t.Run(fmt.Sprint(op, losses), func(t *testing.T) {
				p := newPair(t, options{burst: 1 << 24, memory: hollow{}})
				p.lose(losses...)
				p.b.postRecv(0, 0).SGList[0].Length = size
				p.post(op, 0, 0).SGList[0].Length = size
				p.post(ib.OpRDMAWrite, 0, 1)
				p.emit()
				want(t, "SQPSN before any response", p.a.Attr().SQPSN, origin.Add(psns))
				p.settle()
				p.a.wantSent(ok, ok)
				want(t, "RQPSN", p.b.Attr().RQPSN, origin.Add(psns+1))
				want(t, "MSN", p.log[len(p.log)-1].MSN, 2)
				want(t, "retries", p.a.Stats().Timeouts+p.a.Stats().SequenceErrors, uint64(len(losses)))
				if op == ib.OpSend {
					want(t, "length received", p.b.received[0].ByteLen, size)
				}
			})
		}
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	eachBurst(t, "every operation", nil, func(t *testing.T, p *pair) {
		a, b := p.a, p.b
		for _, op := range []ib.Opcode{ib.OpSend, ib.OpRDMAWriteWithImm, ib.OpRDMARead} {
			p.post(op, 0, 4*mtu+1)
		}
		p.post(ib.OpFetchAdd, 0, 8)
		p.post(ib.OpCompareSwap, 0, 8)
		p.post(ib.OpRDMAWrite, 0, 0).Inline = []byte("inline")
		b.postRecv(0, memSize)
		b.postRecv(0, 0)
		packet := new(qp.Packet)
		allocations := testing.AllocsPerRun(1, func() { // the first call warms up
			for range 20 {
				a.nextSend, b.nextRecv, a.sent, b.received = 0, 0, a.sent[:0], b.received[:0]
				b.changes = b.changes[:0]
				for a.NextRequest(0, packet) {
					b.HandlePacket(0, packet)
				}
				for b.NextResponse(packet) {
					a.HandlePacket(0, packet)
				}
			}
		})
		want(t, "allocations", allocations, 0)
		a.wantSent(ok, ok, ok, ok, ok, ok)
	})
}
