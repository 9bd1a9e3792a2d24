//go:build linux

package qp_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/qp"
)

// plan posts random requests within half of each region, and executes them in
// order on the models. It returns the receives that the peer must post.
func plan(rng *rand.Rand, from, to *end, half int, models map[*end][]byte) (receives []ring.Completion, offsets []int) {
	const operations, span = 40, 12 * mtu
	local, remote := models[from], models[to]
	unfenced := false // a fetch may be in flight
	for range operations {
		op, n := ib.Opcode(1+rng.IntN(7)), rng.IntN(1<<rng.IntN(12))
		if op == ib.OpFetchAdd || op == ib.OpCompareSwap {
			n = 8
		}
		// Changes go to the first part and results to the second, so that only a read
		// followed by a change needs a fence to give a certain outcome.
		here, there := half+rng.IntN(span-n), half+rng.IntN(span-n)&^7
		if op >= ib.OpRDMARead {
			here = half + span + rng.IntN(span-n)
		}
		r := from.post(to, op, here, n)
		cut := rng.IntN(n + 1)
		r.SGList = slices.Concat(from.list(here, cut), from.list(here+cut, n-cut))
		r.Remote.Addr, r.Operand = base+uint64(there), rng.Uint64()
		if op != ib.OpRDMARead && unfenced {
			r.Flags |= ib.SendFence
		}
		unfenced = op == ib.OpRDMARead

		switch old := native.Uint64(remote[there:]); op {
		case ib.OpRDMARead:
			copy(local[here:here+n], remote[there:])
		case ib.OpFetchAdd:
			native.PutUint64(local[here:], old)
			native.PutUint64(remote[there:], old+r.Operand)
		case ib.OpCompareSwap:
			native.PutUint64(local[here:], old)
			if r.Compare = old + rng.Uint64N(2); r.Compare == old {
				native.PutUint64(remote[there:], r.Operand)
			}
		default:
			copy(remote[there:there+n], local[here:])
			if op == ib.OpRDMAWrite {
				continue
			}
			id := uint64(len(receives))
			c := ring.Completion{WRID: id, Position: id, Opcode: ib.WCRecv, ByteLen: uint32(n)}
			if op != ib.OpSend {
				c.Flags, c.Imm = uint8(ib.WCWithImm), r.Imm
			}
			if op == ib.OpRDMAWriteWithImm {
				c.Opcode = ib.WCRecvRDMAWithImm
			}
			receives, offsets = append(receives, c), append(offsets, there)
		}
	}
	return receives, offsets
}

func TestRandomOperationsOnABadLink(t *testing.T) {
	var retries, rnrs, duplicates uint64
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			limit := 1 + rng.IntN(4)
			p := newPair(t, options{burst: seed % 3 * 2 * mtu, attr: func(a, b *ib.QPAttr) {
				a.MaxRdAtomic, a.MaxDestRdAtomic, b.MaxRdAtomic, b.MaxDestRdAtomic = limit, limit, limit, limit
			}})
			p.fault = func(f *frame) []*frame {
				switch rng.IntN(25) {
				case 0:
					return nil
				case 1:
					return []*frame{f, f}
				}
				return []*frame{f}
			}
			ends := []*end{p.a, p.b}
			models := map[*end][]byte{p.a: slices.Clone(p.a.mem), p.b: slices.Clone(p.b.mem)}
			receives, offsets := map[*end][]ring.Completion{}, map[*end][]int{}
			for i, e := range ends {
				receives[e], offsets[e] = plan(rng, p.peer(e), e, i*memSize/2, models)
			}

			for p.emit(); len(p.flight) > 0 || p.expire(); p.emit() {
				// Receives come late, so that senders find none at times.
				if e := ends[rng.IntN(2)]; len(e.recvs) < len(receives[e]) && rng.IntN(8) == 0 {
					e.postRecv(offsets[e][len(e.recvs)], int(receives[e][len(e.recvs)].ByteLen))
				}
				for n := min(1+rng.IntN(4), len(p.flight)); n > 0; n-- {
					i := 0
					if rng.IntN(25) == 0 {
						i = rng.IntN(len(p.flight))
					}
					p.deliver(p.flight[i])
					p.flight = slices.Delete(p.flight, i, i+1)
				}
			}

			for _, e := range ends {
				e.wantSent(make([]ib.Status, len(e.sends))...)
				want(t, "receive completions", fmt.Sprint(e.received), fmt.Sprint(receives[e]))
				wantBytes(t, "memory against the model", e.mem, models[e])
				s := e.Stats()
				retries, rnrs, duplicates = retries+s.Timeouts, rnrs+s.NAKsReceived[qp.NAKNotReady], duplicates+s.Drops[qp.Duplicate]
			}
		})
	}
	if retries == 0 || rnrs == 0 || duplicates == 0 {
		t.Errorf("the link was too kind: %d time-outs, %d RNR NAKs, %d duplicates", retries, rnrs, duplicates)
	}
}

// FuzzHandlePacket plays any peer to a machine that has work of every kind in flight.
// Each six bytes are a packet, whose fields are kept near those that would be accepted.
func FuzzHandlePacket(f *testing.F) {
	f.Add([]byte{0x06, 0, 4, 8, 0, 0, 0x09, 0, 4, 0, 0, 0, 0x0c, 0, 0, 9, 0, 0, 0x0c, 0xfd, 0, 9, 0, 0})
	f.Add([]byte{0x11, 1, 0, 0, 0, 0, 0x0d, 2, 4, 0, 0, 0, 0x0f, 3, 4, 0, 0, 0, 0x12, 4, 0, 0, 0, 0x80})
	f.Add([]byte{0x11, 0, 0, 0x21, 0, 0x80, 0x14, 0, 0, 0, 0, 0, 0x00, 0, 4, 0, 0, 0, 0x03, 0, 1, 0, 0, 0})
	f.Add([]byte{0x0a, 0, 1, 1, 0, 1, 0x0a, 0, 4, 4, 0x7f, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		p := newPair(t, options{})
		a := p.a
		p.fault = func(*frame) []*frame { return nil }
		secret := make([]byte, memSize)
		_, readOnly := a.register(secret, ib.AccessRemoteRead)
		_, foreign := p.b.register(secret, allRights)
		keys := [4]ib.RKey{a.rkey, readOnly, foreign, ib.RKey(a.lkey)}
		p.post(ib.OpSend, 0, 2*mtu)
		p.post(ib.OpRDMARead, memSize-2*mtu, 2*mtu)
		p.post(ib.OpFetchAdd, 0, 8)
		p.post(ib.OpRDMAWriteWithImm, 0, 8).Flags |= ib.SendFence
		a.postRecv(memSize-2*mtu, 2*mtu)
		a.postRecv(0, 8)
		p.emit()

		for s := range slices.Chunk(script[:min(len(script)/6, 200)*6], 6) {
			h := wire.Header{
				Opcode: wire.Opcode(s[0] & 0x1f), PSN: a.Attr().RQPSN, DMALength: uint32(s[3]) * 64, Syndrome: wire.Syndrome(s[3]),
				Remote:  ib.RemoteAddr{Addr: uint64(base + int64(int8(s[4]))*258), RKey: keys[s[5]&3]},
				Operand: 1, AckReq: s[5]&4 != 0,
			}
			if h.Opcode.Shape().Kind.IsResponse() {
				h.PSN = origin
			}
			h.PSN = h.PSN.Add(uint64(int8(s[1])))
			p.inject(a, h, int(s[2]&7)*64+int(s[2]>>5))
			if s[5]&0x80 != 0 {
				p.expire()
			}
			if s[5]&0x40 == 0 {
				p.emit()
			}
		}
		p.settle()

		// The peer has fallen silent, so every request has ended one way or another.
		want(t, "send completions", len(a.sent), len(a.sends))
		for _, completions := range [][]ring.Completion{a.sent, a.received} {
			for i, c := range completions {
				want(t, "order of completions", c.WRID, uint64(i))
			}
		}
		outside := slices.Concat(secret, a.guarded[:guard], a.guarded[guard+memSize:])
		want(t, "bytes intact outside the keys", bytes.Count(outside, []byte{0}), len(outside))
	})
}
