package wire_test

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

func TestGRHForms(t *testing.T) {
	const addresses = "20010db8000000000000000000000001 20010db8000000000000000000000002"
	describe := func(e wire.Envelope, flow uint32) wire.GRH {
		return wire.GRH{Source: e.Source.As16(), Destination: e.Destination.As16(), FlowLabel: flow, PayloadLength: 40, TrafficClass: e.TOS, HopLimit: e.TTL}
	}
	infiniBand := describe(overIPv6, 0x12345)
	for name, c := range map[string]struct {
		put  func(*[ib.GRHSize]byte)
		hex  string
		want wire.GRH
	}{
		"InfiniBand": {infiniBand.Put, "66a12345 0028 1b 09" + addresses, infiniBand},
		"IPv6":       {func(b *[ib.GRHSize]byte) { overIPv6.PutGRH(b, 32) }, "66a00000 0028 11 09" + addresses, describe(overIPv6, 0)},
		"IPv4": {
			func(b *[ib.GRHSize]byte) { overIPv4.PutGRH(b, 32) },
			"0000000000000000000000000000000000000000 456a003c 00004000 09111cdd c6336401 c6336402", describe(overIPv4, 0),
		},
	} {
		b := [ib.GRHSize]byte(bytes.Repeat([]byte{0xee}, ib.GRHSize))
		if c.put(&b); !bytes.Equal(b[:], unhex(t, c.hex)) {
			t.Errorf("%s is written as %x", name, b)
		}
		var got wire.GRH
		if !got.Parse(b[:]) || got != c.want {
			t.Errorf("%s parses as %+v", name, got)
		}
		if got.Parse(b[:ib.GRHSize-1]) {
			t.Errorf("%s parses though it is cut short", name)
		}
	}
	if new(wire.GRH).Parse(make([]byte, ib.GRHSize)) {
		t.Error("zeros parse as a header")
	}
}

func TestWhatPrecedesAnIPv4HeaderIsIgnored(t *testing.T) {
	d := captured(t, "ud-send")[0]
	var got wire.GRH
	if !got.Parse(append(bytes.Repeat([]byte{0x66}, 20), d[:20]...)) || wire.Address(got.Source) != d.envelope().Source {
		t.Errorf("it parses as %+v", got)
	}
}

func TestAddressOfAGID(t *testing.T) {
	for gid, want := range map[string]string{
		"::ffff:10.1.2.3": "10.1.2.3", "2001:db8::1": "2001:db8::1", "::ffff:239.1.2.3": "239.1.2.3", "ff0e::ffff:239.1.2.3": "239.1.2.3",
		"ff0e::ffff:10.1.2.3": "ff0e::ffff:a01:203", "2001:db8::ffff:239.1.2.3": "2001:db8::ffff:ef01:203",
	} {
		if got := wire.Address(netip.MustParseAddr(gid).As16()); got.String() != want {
			t.Errorf("%s stands for %v, want %s", gid, got, want)
		}
	}
}

func FuzzGRH(f *testing.F) {
	for _, e := range []wire.Envelope{overIPv4, overIPv6} {
		var b [ib.GRHSize]byte
		e.PutGRH(&b, 32)
		f.Add(b[:])
	}
	f.Fuzz(func(t *testing.T, buffer []byte) {
		var first, second wire.GRH
		var encoded [ib.GRHSize]byte
		if !first.Parse(buffer) {
			return
		}
		if first.Put(&encoded); !second.Parse(encoded[:]) || first != second {
			t.Errorf("%x is %+v, but encodes as %x, which is %+v", buffer, first, encoded, second)
		}
	})
}
