package wire_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"testing"

	"github.com/softhca/softhca/internal/wire"
)

var (
	overIPv4 = wire.Envelope{
		Source: netip.MustParseAddr("198.51.100.1"), Destination: netip.MustParseAddr("198.51.100.2"), SourcePort: 0xc123, TOS: 0x6a, TTL: 9,
	}
	overIPv6 = wire.Envelope{
		Source: netip.MustParseAddr("2001:db8::1"), Destination: netip.MustParseAddr("2001:db8::2"), SourcePort: 0xc123, TOS: 0x6a, TTL: 9,
	}
)

func TestWorkedDatagrams(t *testing.T) {
	for _, text := range []string{ // built with scapy, but for the third's ICRC
		"45000048000040004011b6a1c0000201c0000202 c00012b700340000 0bb0ffff0000001280000100 00007f00000010000000123400000005 01020304 68656c6c6f000000 4cb23c42",
		"45000030000040004011b6b9c0000202c0000201 c00012b7001c0000 1100ffff0000001100000100 1f000001 cda156fb",
		"45000030000140004011b6b8c0000202c0000201 c00012b7001c0000 1100ffff0000001100000100 1f000001 64aadfb5",
		"45000038000040004011b6b1c0000201c0000202 c00012b700240000 6400ffff0000001300000007 0123456700000014 70696e67 d3d0ae47",
	} {
		wantVerified(t, unhex(t, text))
		wantSameEncoding(t, unhex(t, text))
	}
}

// This one is from scapy's tests, and a ConnectX-4 Lx sent it. Its BECN bit is not kept, so it cannot be encoded again.
func TestAdaptersCongestionNotification(t *testing.T) {
	d := datagram(unhex(t, "45c2003c718c4000401191610a0011010a001201 000012b700280000 8100ffff4000011800000000 00000000000000000000000000000000 82fd002a"))
	wantVerified(t, d)
	if h, _ := d.parse(t); h.Opcode != wire.OpcodeCongestion || h.DestQPN != 0x118 {
		t.Errorf("it parses as %+v", h)
	}
}

func sealed(e wire.Envelope, size int) []byte {
	packet := make([]byte, size)
	for i := range packet {
		packet[i] = byte(i*7 + i>>7)
	}
	new(wire.ICRC).Seal(&e, packet)
	return packet
}

func TestIPv6ICRCFollowsTheRuleAtEveryLength(t *testing.T) {
	for size := wire.MinPacket; size <= wire.MaxPacket; size += 4 {
		packet, end := sealed(overIPv6, size), size-wire.ICRCSize
		covered := unhex(t, fmt.Sprintf("ffffffffffffffff 6fffffff%04x11ff 20010db8000000000000000000000001 "+
			"20010db8000000000000000000000002 c12312b7%04[1]xffff", size+8))
		covered = slices.Concat(covered, packet[:4], []byte{0xff}, packet[5:end])
		if got, want := binary.LittleEndian.Uint32(packet[end:]), crc32.ChecksumIEEE(covered); got != want {
			t.Fatalf("%d B: got %#x, want %#x", size, got, want)
		}
	}
}

func TestIDIsSolvedAtEveryLength(t *testing.T) {
	for size := wire.MinPacket; size <= wire.MaxPacket; size += 4 {
		sent, got := overIPv4, overIPv4
		sent.ID = uint16(size * 40503)
		if !new(wire.ICRC).Verify(&got, sealed(sent, size)) || got != sent {
			t.Fatalf("%d B with ID %d solve to %d", size, sent.ID, got.ID)
		}
	}
	for _, size := range []int{wire.MinPacket + 1, wire.MaxPacket + 4} {
		if e := overIPv4; new(wire.ICRC).Verify(&e, sealed(e, size)) {
			t.Errorf("no packet has %d B, yet one verifies", size)
		}
	}
}

func TestICRCCoversAllButWhatRoutersChange(t *testing.T) {
	for _, e := range []wire.Envelope{overIPv4, overIPv6} {
		packet := sealed(e, wire.MaxPacket)
		verifies := func(change func(*wire.Envelope)) bool {
			changed := e
			change(&changed)
			return new(wire.ICRC).Verify(&changed, packet)
		}
		if !verifies(func(e *wire.Envelope) { e.TOS, e.TTL = 3, 1 }) {
			t.Errorf("from %v: a router breaks it", e.Source)
		}
		if verifies(func(e *wire.Envelope) { e.Source = e.Source.Prev() }) || verifies(func(e *wire.Envelope) { e.SourcePort++ }) ||
			verifies(func(e *wire.Envelope) { e.Destination = e.Destination.Next() }) {
			t.Errorf("from %v: it survives NAT", e.Source)
		}
		const congestionMarks = 4
		for bit := range 8 * len(packet) {
			packet[bit/8] ^= 1 << (bit % 8)
			if got := verifies(func(*wire.Envelope) {}); got != (bit/8 == congestionMarks) {
				t.Errorf("from %v, with bit %d flipped: Verify is %v", e.Source, bit, got)
			}
			packet[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func FuzzICRC(f *testing.F) {
	f.Add(sealed(overIPv4, 40), uint16(0), false)
	f.Add(sealed(overIPv6, wire.MinPacket), uint16(0), true)
	f.Add([]byte{1}, uint16(7), false)
	f.Fuzz(func(t *testing.T, packet []byte, id uint16, v6 bool) {
		var icrc wire.ICRC
		e := overIPv4
		if v6 {
			e, id = overIPv6, 0
		}
		again := slices.Clone(packet)
		if solved := e; icrc.Verify(&solved, packet) {
			if icrc.Seal(&solved, again); !bytes.Equal(again, packet) {
				t.Errorf("%x verifies with ID %d, which seals it as %x", packet, solved.ID, again)
			}
		}
		if n := len(packet) &^ 3; n >= wire.MinPacket && n <= wire.MaxPacket {
			sent := e
			sent.ID = id
			if icrc.Seal(&sent, again[:n]); !icrc.Verify(&e, again[:n]) || e != sent {
				t.Errorf("%x, sealed with ID %d, solves to %d", again[:n], id, e.ID)
			}
		}
	})
}
