package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// worked holds packets from the base transport header to the padding. The first two
// were built with scapy; the others follow the standard's layouts.
var worked = []struct {
	hex     string
	header  wire.Header
	payload string
}{
	{"0bb0ffff0000001280000100 00007f00000010000000123400000005 01020304 68656c6c6f000000", wire.Header{
		Opcode: 0x0b, Solicited: true, AckReq: true, PKey: 0xffff, DestQPN: 0x12, PSN: 0x100,
		Remote: ib.RemoteAddr{Addr: 0x7f0000001000, RKey: 0x1234}, DMALength: 5, Imm: 0x01020304,
	}, "hello"},
	{"1100ffff0000001100000100 1f000001", wire.Header{
		Opcode: 0x11, PKey: 0xffff, DestQPN: 0x11, PSN: 0x100, Syndrome: wire.AckUnlimited, MSN: 1,
	}, ""},
	{"1300800100abcdef00fedcba 000000000000100000001234 0000000000000002 0000000000000003", wire.Header{
		Opcode: 0x13, PKey: 0x8001, DestQPN: 0xabcdef, PSN: 0xfedcba,
		Remote: ib.RemoteAddr{Addr: 0x1000, RKey: 0x1234}, Operand: 2, Compare: 3,
	}, ""},
	{"120000000000000000000000 00ffffff 0102030405060708", wire.Header{Opcode: 0x12, MSN: 0xffffff, Original: 0x0102030405060708}, ""},
}

func TestWorkedPackets(t *testing.T) {
	for _, c := range worked {
		packet := unhex(t, c.hex)
		h := wire.Header{Compare: 99} // nothing of an earlier packet may stay
		if payload, err := h.Parse(packet); err != nil || h != c.header || string(payload) != c.payload {
			t.Errorf("%s parses as %+v, %q, %v", c.hex, h, payload, err)
		}
		if got := c.header.Append(nil, []byte(c.payload)); !bytes.Equal(got, packet) {
			t.Errorf("%s encodes as %x", c.hex, got)
		}
	}
}

func TestEveryOpcodeRoundTrips(t *testing.T) {
	// The bytes of extension headers, by opcode. Other opcodes are reserved.
	extensions := map[int]int{0x16: 4, 0x17: 4, 0x64: 8, 0x65: 12}
	for op, size := range []int{0, 0, 0, 4, 0, 4, 16, 0, 0, 4, 16, 20, 16, 4, 0, 4, 4, 4, 12, 28, 28} {
		if extensions[op] = size; op <= 0x0b {
			extensions[0x20+op] = size
		}
	}
	for i := range 256 {
		op, size := wire.Opcode(i), 12
		_, exists := extensions[i]
		if known := op.Shape().Kind != wire.Reserved; known != exists || known && op.Shape().Opcode() != op {
			t.Fatalf("%v has shape %+v", op, op.Shape())
		} else if known {
			size += extensions[i]
		}
		for n := range 6 {
			in := wire.Header{
				Opcode: op, AckReq: n%2 == 0, DestQPN: 1, PSN: 2, Remote: ib.RemoteAddr{Addr: 3, RKey: 4},
				DMALength: 5, Imm: 6, Syndrome: 7, MSN: 8, Operand: 9, Compare: 10, Original: 11, QKey: 12, SrcQPN: 13,
			}
			packet := in.Append([]byte("kept"), []byte("abcde")[:n])[4:]
			var out wire.Header
			payload, err := out.Parse(packet)
			if err != nil || len(packet) != size+(n+3)&^3 || string(payload) != "abcde"[:n] || !bytes.Equal(out.Append(nil, payload), packet) {
				t.Errorf("%v with %d B: %x parses as %+v, %q, %v", op, n, packet, out, payload, err)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for packet, want := range map[string]error{
		"":                                  wire.ErrShort,
		"0400ffff00000011000001":            wire.ErrShort,
		"1100ffff0000001100000100":          wire.ErrShort,
		"1110ffff0000001100000100 1f000001": wire.ErrShort, // the padding would be the AETH
		"0401ffff0000001100000100":          wire.ErrVersion,
		"0400ffff0000001100000100 61":       wire.ErrPadding,
	} {
		if _, err := new(wire.Header).Parse(unhex(t, packet)); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", packet, err, want)
		}
	}
}

func TestSyndromes(t *testing.T) {
	for i := range 256 {
		s := wire.Syndrome(i)
		if s.IsAck() != (i < 0x20) || s.IsRNR() != (i>>5 == 1) || s.IsRNR() && (int(s.Timer()) != i-0x20 || wire.RNR(s.Timer()) != s) {
			t.Errorf("%#x: ACK %v, RNR %v, timer %d", i, s.IsAck(), s.IsRNR(), s.Timer())
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range worked {
		f.Add(unhex(f, c.hex))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		var first, second wire.Header
		payload, err := first.Parse(packet)
		if err != nil {
			return
		}
		// Reserved bits and padding are not kept, so the bytes themselves may differ.
		encoded := first.Append(nil, payload)
		again, err := second.Parse(encoded)
		if err != nil || first != second || !bytes.Equal(payload, again) || len(encoded) != len(packet) {
			t.Errorf("%x is %+v, but encodes as %x, which is %+v, %v", packet, first, encoded, second, err)
		}
	})
}
