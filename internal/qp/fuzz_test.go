//go:build linux

package qp_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/wire"
)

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

// FuzzPacketsFromANetwork gives batches of whole packets, which may join, to each type of machine. The
// peer's key covers the middle of the region; receives and a read lie at its start. Nothing else may change.
// Each five bytes are a packet: its opcode, its PSN, its sizes, its address, and flags.
func FuzzPacketsFromANetwork(f *testing.F) {
	const full, endsBatch, expires = 4, 0x10, 0x20
	for kind := range byte(2) {
		f.Add(kind, []byte{0x06, 0, 12<<3 | full, 4, 0, 0x07, 0, full, 0, 0, 0x08, 0, full, 0, endsBatch})
		f.Add(kind, []byte{0x06, 0, 12<<3 | full, 8, 0, 0x07, 0, full, 0, 0, 0x09, 0, full, 0, endsBatch})
		f.Add(kind, []byte{0x06, 0, 8<<3 | full, 8, 0, 0x07, 0, full, 0, 0, 0x07, 0, full, 0, endsBatch})
		f.Add(kind, []byte{0x00, 0, full, 0, 0, 0x01, 0, full, 0, 0, 0x02, 0, 1, 0, endsBatch})
		f.Add(kind, []byte{0x0a, 0, 1<<3 | 1, 0, 1 | endsBatch})
	}
	f.Add(byte(0), []byte{0x0d, 0, full, 0, 0, 0x0e, 0, full, 0, 0, 0x0f, 0, full, 0, endsBatch | expires, 0x14, 0, 0, 15, endsBatch})
	f.Add(byte(2), []byte{0x04, 0, full, 0, 0, 0x05, 0, 7, 0, endsBatch})
	f.Fuzz(func(t *testing.T, kind byte, script []byte) {
		const own, windowAt, windowSize = 4 * mtu, 8 * mtu, 4 * mtu
		p := newPair(t, options{kind: []ib.QPType{ib.RC, ib.UC, ib.UD}[kind%3], network: true, burst: 1 << 20})
		a, transport := p.a, []wire.Transport{wire.RC, wire.UC, wire.UD}[kind%3]
		p.fault = func(*frame) []*frame { return nil }
		lkey, window, err := a.registry.Register(memreg.Region{Addr: base, Backing: base, Length: windowSize, PD: a.pd, Access: allRights})
		must(t, err)
		a.registry.Space().Adopt(lkey, a.mem[windowAt:][:windowSize], false)
		defer a.registry.Release(lkey, window)
		defer a.registry.Withdraw(lkey)
		_, readOnly := a.register(a.mem, ib.AccessRemoteRead)
		_, foreign := p.b.register(a.mem, allRights)
		keys := [4]ib.RKey{window, readOnly, foreign, ib.RKey(a.lkey)}
		if a.postRecv(0, 2*mtu); transport == wire.RC {
			p.post(ib.OpRDMARead, 2*mtu, 2*mtu)
		}
		a.postRecv(mtu, 2*mtu)
		p.emit()

		var batch []*frame
		for s := range slices.Chunk(script[:min(len(script)/5, 200)*5], 5) {
			h := wire.Header{
				Opcode: wire.Opcode(byte(transport)<<5 ^ s[0]), PSN: a.Attr().RQPSN, DMALength: uint32(s[2]>>3) * 64, Syndrome: wire.Syndrome(s[3]),
				Remote: ib.RemoteAddr{Addr: uint64(base + int64(int8(s[3]))*64), RKey: keys[s[4]&3]}, Imm: uint32(keys[s[4]&3]), Operand: 1,
			}
			if h.Opcode.Shape().Kind.IsResponse() {
				h.PSN = origin
			}
			h.PSN = h.PSN.Add(uint64(len(batch)) + uint64(int8(s[1])))
			next := &frame{from: p.b}
			payload, err := next.Parse(h.Append(nil, bytes.Repeat([]byte{0xee}, int(s[2]&7)*64+int(s[4]>>6))))
			must(t, err)
			next.Count, next.Length, next.Payload = 1, uint64(len(payload)), []memreg.Span{memreg.Bytes(payload)}
			if batch = append(batch, next); s[4]&endsBatch != 0 {
				p.deliverBatch(batch)
				p.emit()
				batch = nil
			}
			if s[4]&expires != 0 {
				p.expire()
			}
		}
		p.deliverBatch(batch)
		p.settle()

		want(t, "send completions", len(a.sent), len(a.sends))
		wantBytes(t, "memory before the key's", a.mem[own:windowAt], a.before[own:windowAt])
		wantBytes(t, "memory after the key's", a.mem[windowAt+windowSize:], a.before[windowAt+windowSize:])
		wantBytes(t, "memory before the region", a.guarded[:guard], make([]byte, guard))
	})
}
