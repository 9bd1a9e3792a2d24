//go:build linux

package qp_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/wire"
)

func TestUCLosesTheMessageAndKeepsItsReceive(t *testing.T) {
	for _, lost := range []string{"send.F:0", "send.M:1", "send.L:2"} {
		t.Run(lost, func(t *testing.T) {
			p := newPair(t, options{kind: ib.UC})
			p.b.postRecv(0, memSize)
			p.b.postRecv(0, memSize)
			p.lose(lost)
			p.post(ib.OpSend, 8*mtu, 3*mtu)
			p.post(ib.OpSend, 0, 3*mtu+1)
			p.settle()
			p.wantTrace("send.F:0 send.M:1 send.L:2 send.F:3 send.M:4 send.M:5 send.L:6", "")
			p.a.wantSent(ok, ok)
			p.b.wantReceived(ok)
			want(t, "length", p.b.received[0].ByteLen, 3*mtu+1)
			p.b.wantCopied(p.a, 3*mtu+1)
			p.b.wantEvents()
		})
	}
}

func TestUCWriteKeepsWhatCameBeforeTheLoss(t *testing.T) {
	p := newPair(t, options{kind: ib.UC})
	p.b.postRecv(0, 0)
	p.lose("write.M:2")
	p.post(ib.OpRDMAWriteWithImm, 0, 5*mtu)
	p.settle()
	p.a.wantSent(ok)
	p.b.wantReceived()
	p.b.wantCopied(p.a, 2*mtu)
	drops := p.b.Stats().Drops
	want(t, "drops", [2]uint64{drops[qp.OutOfSequence], drops[qp.Abandoned]}, [2]uint64{1, 1})
}

func TestUCDropsMalformedPackets(t *testing.T) {
	for name, c := range map[string]struct {
		opcode  wire.Opcode
		payload int
	}{"reserved": {0x3f, 0}, "read": {0x2c, 0}, "acknowledgement": {0x31, 0}, "short first": {0x20, 4}, "more than declared": {0x2a, 8}} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, options{kind: ib.UC})
			p.b.postRecv(0, memSize)
			header := wire.Header{Opcode: c.opcode, PSN: origin, Remote: ib.RemoteAddr{Addr: base, RKey: p.b.rkey}, DMALength: 4}
			want(t, "whether it is accepted", p.inject(p.b, header, c.payload) == qp.Accepted, false)
			p.b.wantUntouched()
			p.post(ib.OpSend, 0, 8)
			p.settle()
			p.wantTrace("send:0", "")
			p.b.wantReceived(ok)
			p.b.wantEvents()
		})
	}
}

func TestPacketsOfAnotherTransportAreDropped(t *testing.T) {
	sendOnly := map[ib.QPType]wire.Opcode{ib.RC: 0x04, ib.UC: 0x24, ib.UD: 0x64}
	for receiver := range sendOnly {
		for sender, opcode := range sendOnly {
			t.Run(fmt.Sprint(sender, " to ", receiver), func(t *testing.T) {
				p := newPair(t, options{kind: receiver})
				p.b.postRecv(0, memSize)
				verdict := p.inject(p.b, wire.Header{Opcode: opcode, PSN: origin}, 8)
				if sender == receiver {
					p.b.wantReceived(ok)
					return
				}
				p.run()
				want(t, "verdict", verdict, qp.WrongTransport)
				p.wantTrace("", "")
				p.b.wantReceived()
				p.b.wantUntouched()
			})
		}
	}
}

func TestDatagramsNeedNoOrder(t *testing.T) {
	p := newPair(t, options{kind: ib.UD})
	for i := range 3 {
		p.b.postRecv(i*mtu, mtu)
		p.post(ib.OpSend, 0, i)
	}
	p.emit()
	slices.Reverse(p.flight)
	p.run()
	p.wantTrace("send:0 send:1 send:2", "")
	p.b.wantReceived(ok, ok, ok)
	for i, c := range p.b.received {
		want(t, "length and sender", fmt.Sprint(c.ByteLen, c.SrcQPN), fmt.Sprint(42-i, ib.QPN(0x11)))
	}
}
