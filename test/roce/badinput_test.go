//go:build linux

package roce

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestNoRequestReachesMemoryOutsideItsKey(t *testing.T) {
	h := startHost(t)
	p := newPeer(t, h.address, asAdapter)
	for _, shared := range []bool{true, false} {
		v := h.newVault(shared)
		start, key, outside := v.open.Addr(), v.open.RKey(), v.open.Addr()-openAt
		for _, remote := range []ib.RemoteAddr{
			{Addr: start - 8, RKey: key}, {Addr: start + openSize, RKey: key}, {Addr: 1<<64 - 8, RKey: key}, {Addr: 0, RKey: key},
			{Addr: start, RKey: key ^ 1}, {Addr: start}, {Addr: outside, RKey: v.closed}, {Addr: outside, RKey: v.foreign.RKey()},
			{Addr: outside, RKey: v.localOnly.RKey()}, {Addr: outside, RKey: ib.RKey(v.localOnly.LKey())},
		} {
			for opcode, size := range map[wire.Opcode]int{writeOnly: 8, readRequest: 0, fetchAdd: 0} {
				p.send(wire.Header{Opcode: opcode, DestQPN: h.connect(verbs.RC, p).Num(), PSN: peerPSN, Remote: remote, DMALength: 8, Operand: 1}, make([]byte, size))
				p.wantSyndrome(wire.NAKRemoteAccess)
			}
			p.send(wire.Header{Opcode: ucWriteOnly, DestQPN: h.connect(verbs.UC, p).Num(), Remote: remote, DMALength: 8}, make([]byte, 8))
			p.wantSilence()
		}

		// These announce what fits, and then bring more.
		p.send(wire.Header{Opcode: writeOnly, DestQPN: h.connect(verbs.RC, p).Num(), PSN: peerPSN, Remote: v.open.Remote().At(openSize - 8), DMALength: 8}, make([]byte, 16))
		p.wantSyndrome(wire.NAKInvalidRequest)
		num := h.connect(verbs.RC, p).Num()
		p.send(wire.Header{Opcode: writeFirst, DestQPN: num, PSN: peerPSN, Remote: v.open.Remote().At(openSize - 260), DMALength: 260}, make([]byte, 256))
		p.send(wire.Header{Opcode: writeLast, DestQPN: num, PSN: peerPSN + 1}, make([]byte, 256))
		p.wantSyndrome(wire.NAKInvalidRequest)

		// A repeated read is not checked as a new one is, so it must not be able to ask for more.
		read := wire.Header{Opcode: readRequest, DestQPN: h.connect(verbs.RC, p).Num(), PSN: peerPSN, Remote: v.open.Remote().At(openSize - 8), DMALength: 8}
		p.send(read, nil)
		read.DMALength = 256
		p.send(read, nil)
		read.Remote.Addr += 8
		p.send(read, nil)
		if got := p.answers(); len(got) != 2 || len(got[0].payload) != 8 || len(got[1].payload) != 8 {
			t.Errorf("the answers are %+v", got)
		}
		v.wantIntact(t)
	}
}

func TestConnectedQueuePairHearsAndAnswersOnlyItsPeer(t *testing.T) {
	h := startHost(t)
	p, stranger := newPeer(t, h.address, asAdapter), newPeer(t, h.address, asDaemon)
	local := h.newQP(verbs.RC)
	rig.Check(t, local.Connect(h.newQP(verbs.RC).Endpoint(), nil))
	rc, uc, mr := h.connect(verbs.RC, p), h.connect(verbs.UC, p), h.alloc(8)
	h.write(rc, mr.SGE(0, 8), ib.RemoteAddr{})
	pending := p.next().PSN

	// The stranger knows every number.
	for _, q := range []*verbs.QP{rc, uc, local} {
		psn := must(q.Query())(t).RQPSN
		for opcode, size := range map[wire.Opcode]int{writeOnly: 8, ucWriteOnly: 8, readRequest: 0, fetchAdd: 0, sendOnly: 8} {
			stranger.send(wire.Header{Opcode: opcode, AckReq: true, DestQPN: q.Num(), PSN: psn, Remote: mr.Remote().At(0), DMALength: 8, Operand: 1},
				bytes.Repeat([]byte{1}, size))
		}
	}
	stranger.send(wire.Header{Opcode: acknowledge, DestQPN: rc.Num(), PSN: pending, Syndrome: wire.NAKRemoteAccess}, nil)
	stranger.wantSilence()
	p.wantSilence()
	if word, drops := mr.Load64(0), h.Counts().Drops["wrong_source"]; word != 0 || drops != 16 {
		t.Errorf("the word is %#x, and %d packets were from a wrong source", word, drops)
	}
	wantWords(t, must(rc.LastDrop())(t), stranger.address.String(), "connected to another address")

	p.send(wire.Header{Opcode: acknowledge, DestQPN: rc.Num(), PSN: pending, Syndrome: wire.AckUnlimited}, nil)
	h.wait()
}

// request returns a REQ that a listener would take.
func (p *peer) request(port uint16, n uint32) *wire.CM {
	return &wire.CM{
		Kind: wire.REQ, Transaction: uint64(n), LocalID: n, Service: uint64(ctl.SpaceTCP)<<16 | uint64(port), QPN: ib.QPN(n), PKey: 0xffff,
		MTU: ib.MTU256, LocalGID: p.address.As16(), RemoteGID: p.target.As16(),
		Private: (&wire.Addressing{Source: netip.AddrPortFrom(p.address, 1), Destination: p.target}).Append(nil),
	}
}

func (h *host) listen() *rdmacm.Listener {
	l := must(rdmacm.Listen(h.t.Context(), ":0", &rdmacm.Config{Device: h.device}))(h.t)
	h.t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestFloodOfConnectionRequestsIsBounded(t *testing.T) {
	h := startHost(t)
	p, flooded, other := newPeer(t, h.address, asAdapter), h.listen(), h.listen()
	h.wantDrops("cm_backlog", 3*cm.Backlog, func() {
		for n := range uint32(4 * cm.Backlog) {
			if p.sendCM(p.request(flooded.Addr().Port(), 1+n)); n%32 == 31 { // which the smallest socket buffer holds
				p.wantSilence()
			}
		}
	})
	p.sendCM(p.request(other.Addr().Port(), 1<<20))
	rig.Check(t, must(other.GetRequest(t.Context()))(t).Close())

	// An answer makes room for one more.
	rig.Check(t, must(flooded.GetRequest(t.Context()))(t).Close())
	h.wantDrops("cm_backlog", 1, func() {
		p.sendCM(p.request(flooded.Addr().Port(), 2<<20))
		p.sendCM(p.request(flooded.Addr().Port(), 3<<20))
		p.answers()
	})
}

// mutate changes a few bytes of a packet, mostly in its headers, or its length.
func mutate(rng *rand.Rand, packet []byte) []byte {
	for range rng.IntN(3) {
		switch at := rng.IntN(min(len(packet), 48<<(3*rng.IntN(2)))); rng.IntN(5) {
		case 0:
			packet[at] = byte(rng.IntN(128))
		case 1:
			packet = packet[:max(at&^3, wire.MinPacket-wire.ICRCSize)]
		case 2:
			packet = append(packet, make([]byte, 4<<rng.IntN(10))...)
		default:
			packet[at] ^= 1 << rng.IntN(8)
		}
	}
	return packet
}

// barrage is one round of packets that are nearly right, at new queue pairs, since most faults end one.
func barrage(rng *rand.Rand, h *host, p *peer, v *vault, port uint16) {
	qps := map[wire.Transport]*verbs.QP{wire.RC: h.connect(verbs.RC, p), wire.UC: h.connect(verbs.UC, p), wire.UD: h.connect(verbs.UD, p)}
	for _, q := range qps {
		defer func() { rig.Check(h.t, q.Close()) }()
		must(q.PostRecv(slices.Repeat([]verbs.RecvWR{{SGList: []verbs.SGE{v.open.SGE(openSize-600, 600)}}}, 3)...))(h.t)
	}
	must(qps[wire.RC].PostSend(verbs.SendWR{Opcode: verbs.OpRDMARead, SGList: []verbs.SGE{v.open.SGE(openSize-512, 512)}}))(h.t)
	next := map[wire.Transport]ib.PSN{wire.RC: peerPSN}
	for range 12 {
		transport := []wire.Transport{wire.RC, wire.RC, wire.UC, wire.UD}[rng.IntN(4)]
		length := []int{0, 8, 256, 512, 600}[rng.IntN(5)]
		header := wire.Header{
			Opcode: wire.Opcode(transport)<<5 | []wire.Opcode{0x04, 0x05, 0x0a, 0x0b, 0x0c, 0x10, 0x11, 0x12, 0x13, 0x14, 0x17}[rng.IntN(11)],
			PKey:   0xffff, DestQPN: qps[transport].Num(), PSN: next[transport], AckReq: true, QKey: qkey, DMALength: uint32(length), Operand: 1,
			Remote: v.open.Remote().At(uint64(openSize - length - 8*rng.IntN(8) + 8)), Syndrome: wire.Syndrome(rng.IntN(128)),
		}
		if rng.IntN(10) == 0 {
			header.Remote = ib.RemoteAddr{Addr: v.open.Addr() - 1024, RKey: []ib.RKey{v.closed, v.foreign.RKey(), v.localOnly.RKey()}[rng.IntN(3)]}
		}
		kind, count := header.Opcode.Shape().Kind, uint64(max((length+255)/256, 1))
		if kind != wire.Send && kind != wire.Write && kind != wire.ReadResponse || transport == wire.UD {
			count, length = 1, 0
		}
		if kind.IsResponse() {
			header.PSN = qps[transport].Endpoint().PSN
		} else {
			next[transport] = header.PSN.Add(count)
		}
		for i := range count {
			var part wire.Header
			header.Cut(&part, i, count)
			p.sendBytes(p.seal(mutate(rng, part.Append(nil, make([]byte, min(length-256*int(i), 256))))))
		}
	}
	for range 4 {
		m := p.request(port, uint32(1+rng.IntN(8)))
		m.Kind += wire.CMKind(rng.IntN(2) * rng.IntN(9))
		p.sendBytes(p.seal(mutate(rng, management.Append(nil, m.Append(nil)))))
	}
	own := wire.Header{Opcode: wire.OpcodeWhyDropped + wire.Opcode(rng.IntN(6)), DestQPN: qps[wire.RC].Num()}
	p.sendBytes(p.seal(mutate(rng, own.Append(nil, (&wire.Notice{DestQPN: peerQPN, Why: "words"}).Append(nil)))))

	for _, a := range p.answers() {
		if a.Opcode.Shape().Kind == wire.ReadResponse && bytes.Contains(a.payload, bytes.Repeat([]byte{secret}, 4)) || a.Original == secret*0x0101010101010101 {
			h.t.Fatalf("memory outside the key came back in %+v", a)
		}
		if a.Opcode >= wire.OpcodeWhyDropped && p.sourcePort == asAdapter {
			h.t.Fatalf("an adapter got %+v", a)
		}
	}
	must(h.cq.Poll(make([]verbs.WC, 64)))(h.t)
}

func TestBarrageOfMutatedPackets(t *testing.T) {
	rounds := 1000
	if testing.Short() {
		rounds = 100
	}
	h, rng := startHost(t), rand.New(rand.NewPCG(1, 2))
	peers := []*peer{newPeer(t, h.address, asAdapter), newPeer(t, h.address, asDaemon)}
	vaults, port := []*vault{h.newVault(true), h.newVault(false)}, h.listen().Addr().Port()
	for round := range rounds {
		barrage(rng, h, peers[round%2], vaults[round/2%2], port)
	}
	for _, v := range vaults {
		v.wantIntact(t)
	}
	if c := h.Counts(); c.BytesReceived == 0 || c.NAKsSent["remote_access"] == 0 || c.NAKsSent["invalid_request"] == 0 || c.Drops["malformed"] == 0 {
		t.Errorf("the packets did not get far: %+v", c)
	}

	p, mr := peers[0], h.alloc(8)
	p.send(wire.Header{Opcode: fetchAdd, DestQPN: h.connect(verbs.RC, p).Num(), PSN: peerPSN, Remote: mr.Remote().At(0), Operand: 7}, nil)
	if p.answers(); mr.Load64(0) != 7 {
		t.Error("the daemon no longer executes requests")
	}
}
