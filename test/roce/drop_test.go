//go:build linux

package roce

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

// wantDrops checks that what send does is counted under one cause, and under no other.
func (h *host) wantDrops(cause string, count uint64, send func()) {
	h.t.Helper()
	want := h.Counts().Drops
	want[cause] += count
	send()
	got := want
	defer func() {
		if !maps.Equal(got, want) {
			h.t.Errorf("for %s, the drops are\n     %v\nwant %v", cause, got, want)
		}
	}()
	rig.Eventually(h.t, "a drop for "+cause, func() bool {
		got = h.Counts().Drops
		return got[cause] >= want[cause]
	})
}

func TestEachDropIsCountedUnderItsCause(t *testing.T) {
	h := startHost(t)
	p, stranger := newPeer(t, h.address, asAdapter), newPeer(t, h.address, asAdapter)
	rc, uc, ud, idle := h.connect(verbs.RC, p).Num(), h.connect(verbs.UC, p).Num(), h.connect(verbs.UD, p).Num(), h.newQP(verbs.RC).Num()
	good := func() []byte {
		return (&wire.Header{Opcode: writeOnly, PKey: 0xffff, DestQPN: rc, PSN: peerPSN}).Append(nil, nil)
	}
	raw := func(b []byte) func() { return func() { p.sendBytes(b) } }
	packet := func(h wire.Header, size int) func() { return func() { p.send(h, make([]byte, size)) } }
	managementWith := func(change func(*wire.Header)) func() {
		h := management
		change(&h)
		return func() { p.send(h, (&wire.CM{Kind: wire.SIDRReq}).Append(nil)) }
	}
	corrupt := p.seal(good())
	corrupt[20]++

	for _, c := range []struct {
		cause    string
		send     func()
		syndrome wire.Syndrome // of the answer, if there is one
	}{
		{cause: "runt", send: raw(nil)},
		{cause: "runt", send: raw(good()[:wire.MinPacket-1])},
		{cause: "bad_icrc", send: raw(corrupt)},
		{cause: "bad_icrc", send: raw(stranger.seal(good()))}, // as after NAT
		{cause: "bad_icrc", send: raw(p.seal(append(good(), 0)))},
		{cause: "bad_icrc", send: raw(p.seal(append(good(), make([]byte, 60000)...)))},
		{cause: "malformed", send: raw(p.seal(good()[:16]))},
		{cause: "malformed", send: raw(p.seal(slices.Replace(good(), 1, 2, 1)))}, // the version
		{cause: "malformed", send: packet(management, 256)},
		{cause: "malformed", send: managementWith(func(h *wire.Header) { h.QKey++ })},
		{cause: "malformed", send: packet(wire.Header{Opcode: 0xff, DestQPN: rc}, 8)},
		{cause: "malformed", send: packet(wire.Header{Opcode: wire.OpcodeProbe, DestQPN: wire.ManagementQPN}, 4)}, // only daemons send those
		{cause: "malformed", send: func() {
			must(p.out.WriteToUDPAddrPort(p.seal(good()), netip.AddrPortFrom(h.address, udp.FirstSourcePort)))(t)
		}},
		{cause: "unknown_qp", send: packet(wire.Header{Opcode: sendOnly, DestQPN: 0xabcdef}, 4)},
		{cause: "unknown_qp", send: packet(wire.Header{Opcode: sendOnly, DestQPN: 0}, 4)},
		{cause: "wrong_source", send: func() { stranger.sendBytes(stranger.seal(good())) }},
		{cause: "bad_pkey", send: packet(wire.Header{Opcode: writeOnly, PKey: 0x8001, DestQPN: rc, PSN: peerPSN}, 0)},
		{cause: "bad_pkey", send: managementWith(func(h *wire.Header) { h.PKey = 0x8001 })},
		{cause: "congestion_notification", send: packet(wire.Header{Opcode: wire.OpcodeCongestion, DestQPN: rc}, 16)},
		{cause: "stray_cm", send: func() { p.sendCM(&wire.CM{Kind: wire.RTU, LocalID: 1, RemoteID: 2}) }},
		{cause: "stale_response", send: packet(wire.Header{Opcode: acknowledge, DestQPN: rc}, 0)},
		{cause: "stray_cm", send: packet(wire.Header{Opcode: wire.OpcodeEcho, DestQPN: wire.ManagementQPN}, 4)},
		{cause: "wrong_state", send: packet(wire.Header{Opcode: sendOnly, DestQPN: idle}, 4)},
		{cause: "wrong_transport", send: packet(wire.Header{Opcode: ucSendOnly, DestQPN: rc}, 4)},
		{cause: "duplicate", send: packet(wire.Header{Opcode: sendOnly, DestQPN: rc, PSN: peerPSN - 1}, 4), syndrome: wire.AckUnlimited},
		{cause: "out_of_sequence", send: packet(wire.Header{Opcode: sendOnly, DestQPN: rc, PSN: 5}, 4), syndrome: wire.NAKSequence},
		{cause: "awaiting_resend", send: packet(wire.Header{Opcode: sendOnly, DestQPN: rc, PSN: 6}, 4)},
		{cause: "no_receive", send: packet(wire.Header{Opcode: ucSendOnly, DestQPN: uc}, 4)},
		{cause: "abandoned", send: packet(wire.Header{Opcode: ucSendLast, DestQPN: uc}, 4)},
		{cause: "refused", send: packet(wire.Header{Opcode: ucWriteOnly, DestQPN: uc, DMALength: 4}, 4)},
		{cause: "bad_qkey", send: packet(wire.Header{Opcode: udSend, DestQPN: ud, QKey: qkey + 1}, 4)},
	} {
		// An adapter gets the answer that the standard gives, which is mostly none.
		if h.wantDrops(c.cause, 1, c.send); c.syndrome == 0 {
			p.wantSilence()
		} else {
			p.wantSyndrome(c.syndrome)
		}
	}
	stranger.wantSilence()

	rig.Check(t, ctl.SetPortState(t.Context(), h.Socket, "", 1, false))
	h.wantDrops("port_down", 1, raw(p.seal(good())))
}

func TestOnlyDaemonsAreToldWhy(t *testing.T) {
	h := startHost(t)
	adapter, daemon := newPeer(t, h.address, asAdapter), newPeer(t, h.address, asDaemon)
	v := h.newVault(true)
	private := []string{fmt.Sprintf("%x", uint32(qkey)), fmt.Sprintf("%x", uint32(v.open.RKey())), fmt.Sprintf("%x", v.open.Addr())}
	for words, c := range map[string]struct {
		kind   verbs.QPType
		header wire.Header
	}{
		"has another":                  {verbs.UD, wire.Header{Opcode: udSend, QKey: 1, SrcQPN: peerQPN}},
		"no receive posted":            {verbs.UC, wire.Header{Opcode: ucSendOnly}},
		"is of type RC":                {verbs.RC, wire.Header{Opcode: ucSendOnly}},
		"one partition":                {verbs.RC, wire.Header{Opcode: sendOnly, PKey: 0x8001}},
		"refused its key or its range": {verbs.UC, wire.Header{Opcode: ucWriteOnly, DMALength: 4, Remote: v.open.Remote().At(openSize)}},
		"has not begun":                {verbs.RC, wire.Header{Opcode: writeLast, PSN: peerPSN}},
	} {
		for _, p := range []*peer{adapter, daemon} {
			c.header.DestQPN = h.connect(c.kind, p).Num()
			p.send(c.header, make([]byte, 4))
			told := slices.DeleteFunc(p.answers(), func(a arrival) bool { return a.Opcode == acknowledge })
			var notice wire.Notice
			switch {
			case p == adapter && len(told) == 0:
			case p == adapter || len(told) != 1 || !notice.Parse(told[0].payload):
				t.Errorf("for %q, a sender on port %v is told %+v", words, p.sourcePort, told)
			default:
				wantWords(t, notice.Why, words)
				if slices.ContainsFunc(private, func(number string) bool { return strings.Contains(notice.Why, number) }) {
					t.Errorf("%q gives away one of %v", notice.Why, private)
				}
			}
		}
	}
}

func TestAllowKeepsOtherSourcesOut(t *testing.T) {
	for _, workers := range []string{"1", "2"} {
		single, inPrefix, outside := udp.RandomLoopback(), udp.RandomLoopback(), udp.RandomLoopback()
		prefix := netip.PrefixFrom(inPrefix, 30)
		h := startHost(t, "--workers", workers, "--allow", fmt.Sprintf("%v, %v", single, prefix))
		mr := h.alloc(8)
		add := func(p *peer) {
			p.send(wire.Header{Opcode: fetchAdd, DestQPN: h.connect(verbs.RC, p).Num(), PSN: peerPSN, Remote: mr.Remote().At(0), Operand: 1}, nil)
		}
		barred := newPeerAt(t, outside, h.address, asDaemon)
		h.wantDrops("not_allowed", 3, func() {
			add(barred)
			barred.sendCM(&wire.CM{Kind: wire.SIDRReq})
			barred.send(wire.Header{Opcode: wire.OpcodeProbe, DestQPN: wire.ManagementQPN}, make([]byte, 4))
		})
		for i, address := range []netip.Addr{single, inPrefix} {
			p := newPeerAt(t, address, h.address, asAdapter)
			if add(p); p.next().Original != uint64(i) {
				t.Errorf("the word is %d after %d additions that were allowed", mr.Load64(0), i+1)
			}
		}
	}
}
