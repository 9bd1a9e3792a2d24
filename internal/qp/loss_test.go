//go:build linux

package qp_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/wire"
)

func TestLossWithinAMessage(t *testing.T) {
	const (
		send  = "send.F:0 send.M:1 send.M:2 send.L:3 "
		write = "write.F:0 write.M:1 write.M:2 write.L:3 "
		data  = "data.F:0 data.M:1 data.M:2 data.L:3 "
	)
	for _, c := range []struct {
		op           ib.Opcode
		lost         string
		timeouts     time.Duration
		fromA, fromB string
	}{
		{ib.OpSend, "send.F:0", 0, send + send, "nak60:0 ack:3"},
		{ib.OpSend, "send.M:1", 0, send + "send.M:1 send.M:2 send.L:3", "nak60:1 ack:3"},
		{ib.OpSend, "send.L:3", 1, send + send, "ack:3"},
		{ib.OpSend, "ack:3", 1, send + send, "ack:3 ack:3"},
		{ib.OpRDMAWrite, "write.M:2", 0, write + "write.M:2 write.L:3", "nak60:2 ack:3"},
		{ib.OpRDMAWrite, "write.M:1 nak60:1", 1, write + write, "nak60:1 ack:3"},
		{ib.OpRDMAWrite, "write.M:2 write.M:2", 1, write + "write.M:2 write.L:3 write.M:2 write.L:3", "nak60:2 ack:3"},
		{ib.OpRDMARead, "read:0", 1, "read:0 read:0", data},
		{ib.OpRDMARead, "data.F:0", 0, "read:0 read:0", data + data},
		{ib.OpRDMARead, "data.M:1", 0, "read:0 read:1", data + "data.F:1 data.M:2 data.L:3"},
		{ib.OpRDMARead, "data.L:3", 1, "read:0 read:3", data + "data:3"},
	} {
		t.Run(c.lost, func(t *testing.T) {
			const n = 3*mtu + 5
			p := newPair(t, options{})
			p.lose(strings.Fields(c.lost)...)
			p.b.postRecv(0, memSize)
			p.b.postRecv(n, mtu) // a duplicate must not take this one
			p.post(c.op, 0, n)
			p.settle()
			p.wantTrace(strings.TrimSpace(c.fromA), strings.TrimSpace(c.fromB))
			want(t, "time taken", p.now, c.timeouts*timeout)
			want(t, "MSN", p.log[len(p.log)-1].MSN, 1)
			p.a.wantSent(ok)
			switch c.op {
			case ib.OpRDMARead:
				p.a.wantCopied(p.b, n)
				last := p.framesFrom(p.a)[1]
				skip := uint64(last.PSN.Sub(origin)) * mtu
				want(t, "address asked again", last.Remote.Addr, base+skip)
				want(t, "length asked again", uint64(last.DMALength), n-skip)
			case ib.OpSend:
				p.b.wantReceived(ok)
				fallthrough
			default:
				p.b.wantCopied(p.a, n)
			}
		})
	}
}

func TestLostAtomicResponseExecutesOnce(t *testing.T) {
	for op, name := range map[ib.Opcode]string{ib.OpFetchAdd: "add:0", ib.OpCompareSwap: "swap:0"} {
		p := newPair(t, options{})
		p.lose("old:0", "old:0")
		clear(p.b.mem[:8])
		p.post(op, 0, 8)
		p.settle()
		p.wantTrace(name+" "+name+" "+name, "old:0 old:0 old:0")
		want(t, "result", native.Uint64(p.a.mem), 0)
		want(t, "target", native.Uint64(p.b.mem), 1)
	}
}

func TestLaterResponseImpliesNAK(t *testing.T) {
	for _, c := range []struct {
		first, second      ib.Opcode
		lost, fromA, fromB string
	}{
		{ib.OpRDMARead, ib.OpRDMAWrite, "data:0", "read:0 write:1", "data:0 ack:1"},
		{ib.OpFetchAdd, ib.OpRDMAWrite, "old:0", "add:0 write:1", "old:0 ack:1"},
		{ib.OpRDMARead, ib.OpFetchAdd, "data:0", "read:0 add:1", "data:0 old:1"},
	} {
		p := newPair(t, options{})
		p.lose(c.lost)
		p.post(c.first, 0, 8)
		p.post(c.second, 8, 8)
		p.run()
		p.wantTrace(c.fromA+" "+c.fromA, c.fromB+" "+c.fromB)
		p.a.wantSent(ok, ok)
		wantBytes(t, "what was fetched", p.a.mem[:8], p.b.before[:8])
		want(t, "sequence errors", p.a.Stats().SequenceErrors, 1)
	}
}

func TestDuplicatesExecuteOnce(t *testing.T) {
	eachBurst(t, "every packet twice", nil, func(t *testing.T, p *pair) {
		p.fault = func(f *frame) []*frame { return []*frame{f, f} }
		p.b.postRecv(mtu, 5*mtu)
		p.b.postRecv(mtu, 5*mtu)
		p.post(ib.OpFetchAdd, 0, 8)
		p.post(ib.OpSend, mtu, 5*mtu)
		p.settle()
		p.a.wantSent(ok, ok)
		p.b.wantReceived(ok)
		want(t, "target", native.Uint64(p.b.mem), native.Uint64(p.b.before)+1)
		want(t, "duplicates counted", p.b.Stats().Drops[qp.Duplicate], uint64(len(p.framesFrom(p.a))))
		want(t, "stale responses counted", p.a.Stats().Drops[qp.StaleResponse], uint64(len(p.framesFrom(p.b))))
	})
}

func TestReorderingGetsOneNAK(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMAWrite, 0, 4*mtu)
	p.emit()
	sent := p.flight
	p.flight = nil
	for i, verdict := range []qp.Verdict{qp.OutOfSequence, qp.AwaitingResend, qp.AwaitingResend, qp.Accepted} {
		want(t, "verdict", p.deliver(sent[3-i]), verdict)
		p.emit()
	}
	p.b.wantCopied(p.a, mtu) // nothing is buffered
	p.run()
	want(t, "responses", fmt.Sprint(p.framesFrom(p.b)), "[nak60:0 ack:3]")
	p.b.wantCopied(p.a, 4*mtu)
}

func TestResponseToNothingIsDropped(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMAWrite, 0, 8)
	p.emit()
	for _, psn := range []ib.PSN{origin - 1, origin + 1} {
		h := wire.Header{Opcode: wire.Ack.Only(), PSN: psn, Syndrome: wire.NAKRemoteAccess}
		want(t, "verdict", p.inject(p.a, h, 0), qp.StaleResponse)
	}
	p.run()
	p.a.wantSent(ok)
}

func TestRetriesRunOut(t *testing.T) {
	for _, count := range []int{0, 1, 7} {
		p := newPair(t, options{attr: func(a, b *ib.QPAttr) { a.RetryCount, b.State = count, ib.StateInit }})
		p.post(ib.OpRDMAWrite, 0, 8)
		p.run()
		p.a.HandleTimeout(timeout - 1)
		want(t, "deadline after an early call", p.a.Deadline(), timeout)
		p.a.Note(p.b.ExplainVerdict(qp.WrongState, &p.log[0].Packet))
		p.settle()
		want(t, "transmissions", len(p.log), count+1)
		for i, f := range p.log {
			want(t, "time of transmission", f.at, time.Duration(i)*timeout)
		}
		want(t, "time of failure", p.now, time.Duration(count+1)*timeout)
		p.a.wantSent(ib.StatusRetryExcErr)
		p.a.wantFailure(ib.StatusRetryExcErr, fmt.Sprintf("sent %d time", count+1))
		p.a.wantFailure(ib.StatusRetryExcErr, "is in INIT")
	}
}

func TestProgressReloadsRetries(t *testing.T) {
	p := newPair(t, options{attr: func(a, _ *ib.QPAttr) { a.RetryCount = 1 }})
	p.lose("write.M:1", "write.M:2", "write.M:2", "write.M:3", "write.M:3", "write.M:3")
	p.post(ib.OpRDMAWrite, 0, 5*mtu)
	p.settle()
	p.a.wantSent(ok)
	want(t, "retries", p.a.Stats().SequenceErrors, 3)
}

func TestProgressRestartsTheTimer(t *testing.T) {
	p := newPair(t, options{})
	p.lose("write:1")
	p.post(ib.OpRDMAWrite, 0, 8)
	p.post(ib.OpRDMAWrite, 0, 8)
	p.emit()
	p.now = timeout / 2
	p.run()
	want(t, "deadline", p.a.Deadline(), timeout/2+timeout)
}

func TestTimeoutZeroNeverExpires(t *testing.T) {
	p := newPair(t, options{attr: func(a, _ *ib.QPAttr) { a.Timeout = 0 }})
	p.lose("write:0")
	p.post(ib.OpRDMAWrite, 0, 8)
	p.run()
	want(t, "deadline", p.a.Deadline(), 0)
	p.a.HandleTimeout(1000 * time.Hour)
	p.run()
	p.wantTrace("write:0", "")
	p.a.wantSent()
}

func TestRNRRetriesRunOut(t *testing.T) {
	for _, c := range []struct {
		retry int
		timer ib.RNRTimer
		wait  time.Duration
	}{{0, 1, 0}, {1, 0, 655360 * time.Microsecond}, {3, 12, 640 * time.Microsecond}, {6, 31, 491520 * time.Microsecond}} {
		// The wait is the responder's, and uses none of the other retries.
		attr := func(a, b *ib.QPAttr) { a.RNRRetry, a.RetryCount, b.MinRNRTimer = c.retry, 0, c.timer }
		eachBurst(t, fmt.Sprint(c.retry), attr, func(t *testing.T, p *pair) {
			p.post(ib.OpSend, 0, 5*mtu)
			p.post(ib.OpRDMAWrite, 0, 8)
			p.settle()
			want(t, "responses", fmt.Sprint(p.framesFrom(p.b)), fmt.Sprint(slices.Repeat([]string{"rnr:0"}, c.retry+1)))
			want(t, "time of failure", p.now, time.Duration(c.retry)*c.wait)
			p.a.wantSent(ib.StatusRNRRetryExcErr, flushed)
			p.a.wantFailure(ib.StatusRNRRetryExcErr, "no receive posted")
			want(t, "responder's state", p.b.State(), ib.StateRTS)
			p.b.wantUntouched()
		})
	}
}

func TestRNRRetrySevenNeverGivesUp(t *testing.T) {
	p := newPair(t, options{attr: func(a, _ *ib.QPAttr) { a.RetryCount = 0 }})
	p.post(ib.OpSend, 0, 8)
	for range 100 {
		p.run()
		// Soft-RoCE follows an RNR NAK with this one, which must not cut the wait short.
		p.inject(p.a, wire.Header{Opcode: wire.Ack.Only(), PSN: origin, Syndrome: wire.NAKSequence}, 0)
		p.run()
		p.expire()
	}
	p.b.postRecv(0, 8)
	p.settle()
	p.a.wantSent(ok)
	want(t, "RNR NAKs", p.b.Stats().NAKsSent[qp.NAKNotReady], 100)
	want(t, "time taken", p.now, time.Millisecond)
}

func TestRNRHitsThePacketWithTheImmediate(t *testing.T) {
	p := newPair(t, options{})
	p.post(ib.OpRDMAWriteWithImm, 0, 2*mtu+1)
	p.run()
	p.b.wantCopied(p.a, 2*mtu)
	p.b.postRecv(4*mtu, mtu)
	p.settle()
	p.wantTrace("write.F:0 write.M:1 write.L:2 write.L:2", "rnr:2 ack:2")
	p.b.wantCopied(p.a, 2*mtu+1)
	p.b.wantReceived(ok)
	want(t, "length received", p.b.received[0].ByteLen, 2*mtu+1)
}
