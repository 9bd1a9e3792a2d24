package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/softhca/softhca/internal/wire"
)

// datagram is a packet from its IPv4 header on.
type datagram []byte

func (d datagram) packet() []byte { return d[28:] }

func (d datagram) envelope() wire.Envelope {
	return wire.Envelope{
		Source: netip.AddrFrom4([4]byte(d[12:])), Destination: netip.AddrFrom4([4]byte(d[16:])),
		SourcePort: binary.BigEndian.Uint16(d[20:]), ID: binary.BigEndian.Uint16(d[4:]), TOS: d[1], TTL: d[8],
	}
}

func (d datagram) parse(t testing.TB) (h wire.Header, payload []byte) {
	t.Helper()
	payload, err := h.Parse(d[28 : len(d)-wire.ICRCSize])
	if err != nil {
		t.Fatalf("%x: %v", d, err)
	}
	return h, payload
}

// captured returns the packets of the files in testdata that match a pattern.
func captured(t testing.TB, pattern string) (all []datagram) {
	const ethernetSize = 14
	paths, _ := filepath.Glob(filepath.Join("testdata", pattern+".pcap"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		file, err := pcapgo.NewReader(bytes.NewReader(content))
		for err == nil {
			var frame []byte
			if frame, _, err = file.ReadPacketData(); err == nil {
				all = append(all, frame[ethernetSize:])
			}
		}
		if !errors.Is(err, io.EOF) {
			t.Fatalf("%s: %v", path, err)
		}
	}
	return all
}

// wantVerified checks the ICRC as a UDP socket's owner must: without knowing the identification.
func wantVerified(t *testing.T, d datagram) {
	t.Helper()
	for _, guess := range []uint16{0, 1, 0xffff, d.envelope().ID} {
		e := d.envelope()
		if e.ID = guess; !new(wire.ICRC).Verify(&e, d.packet()) || e != d.envelope() {
			t.Errorf("%x does not verify from ID %d, or solves to ID %d", d, guess, e.ID)
		}
	}
}

func wantSameEncoding(t *testing.T, d datagram) {
	t.Helper()
	e := d.envelope()
	h, payload := d.parse(t)
	if h.DestQPN == wire.ManagementQPN {
		var m wire.CM
		if err := m.Parse(payload); err != nil {
			t.Fatalf("%x: %v", d, err)
		}
		payload = m.Append(nil)
	}
	packet := append(h.Append(nil, payload), make([]byte, wire.ICRCSize)...)
	new(wire.ICRC).Seal(&e, packet)
	if got := e.Append(nil, packet); !bytes.Equal(got, d) || len(packet) != h.Opcode.Size(len(payload)) {
		t.Errorf("%v:\n got %x\nwant %x", h.Opcode, got, d)
	}
}

func TestSoftRoCEPacketsVerifyAndEncodeBack(t *testing.T) {
	all := captured(t, "*")
	if len(all) != 57 {
		t.Fatalf("testdata has %d packets, want 57", len(all))
	}
	for _, d := range all {
		wantVerified(t, d)
		wantSameEncoding(t, d)
	}
}

// A round trip alone would not notice two fields that have changed places.
func TestSoftRoCEPacketsMeanWhatWasPosted(t *testing.T) {
	const before = 0x0706050403020100
	for _, c := range []struct {
		file  string
		index int
		holds func(h wire.Header, payload []byte) bool
	}{
		{"rc-send-single", 0, func(h wire.Header, b []byte) bool { return len(b) == 61 && b[60] == 60 && h.PSN == 0x100 && h.AckReq }},
		{"rc-write", 0, func(h wire.Header, b []byte) bool { return h.DMALength == 2500 && len(b) == 1024 }},
		{"rc-write-imm", 0, func(h wire.Header, b []byte) bool { return h.Imm == 0x12345678 && len(b) == 64 }},
		{"rc-read", 3, func(h wire.Header, b []byte) bool { return h.PSN == 0x102 && len(b) == 2500-2048 }},
		{"rc-fetch-add", 0, func(h wire.Header, _ []byte) bool { return h.Operand == 0x10 }},
		{"rc-fetch-add", 1, func(h wire.Header, _ []byte) bool { return h.Original == before }},
		{"rc-compare-swap", 0, func(h wire.Header, _ []byte) bool { return h.Compare == before && h.Operand == 0x1122334455667788 }},
		{"rc-rnr-nak", 1, func(h wire.Header, _ []byte) bool { return h.Syndrome == wire.RNR(29) }},
		{"rc-remote-access-nak", 1, func(h wire.Header, _ []byte) bool { return h.Syndrome == wire.NAKRemoteAccess }},
		{"uc-send", 1, func(h wire.Header, _ []byte) bool {
			return h.Opcode.Shape() == wire.Shape{Transport: wire.UC, Kind: wire.Send}
		}},
		{"ud-send", 0, func(h wire.Header, b []byte) bool { return h.QKey == 0x11111111 && len(b) == 64 }},
	} {
		if h, payload := captured(t, c.file)[c.index].parse(t); !c.holds(h, payload) {
			t.Errorf("packet %d of %s parses as %+v with %d B", c.index, c.file, h, len(payload))
		}
	}
}

func TestSoftRoCEMessagesAreCutAndJoinedAsOursAre(t *testing.T) {
	for file, first := range map[string]int{"rc-send-multi": 0, "rc-write": 0, "rc-read": 1, "uc-send": 0} {
		packets := captured(t, file)[first:][:3]
		run, _ := packets[0].parse(t)
		for i, d := range packets[1:] {
			if next, _ := d.parse(t); !run.Join(uint64(i+1), &next) {
				t.Fatalf("%s: %+v does not join %+v", file, next, run)
			}
		}
		for i, d := range packets {
			var part wire.Header
			run.Cut(&part, uint64(i), 3)
			if _, payload := d.parse(t); !slices.Equal(part.Append(nil, payload), d[28:len(d)-wire.ICRCSize]) {
				t.Errorf("%s: packet %d is cut as %+v", file, i, part)
			}
		}
	}
}
