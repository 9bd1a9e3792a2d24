package wire_test

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

// capturedMADs also returns the headers of the packets that are not the connection manager's.
func capturedMADs(t testing.TB, file string) (mads [][]byte, others []wire.Header) {
	for _, d := range captured(t, file) {
		if h, payload := d.parse(t); h.DestQPN == wire.ManagementQPN {
			mads = append(mads, payload)
		} else {
			others = append(others, h)
		}
	}
	return mads, others
}

func parseCM(t *testing.T, mad []byte) (m wire.CM) {
	t.Helper()
	if err := m.Parse(mad); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestLinuxsMessagesDescribeItsConnection(t *testing.T) {
	mads, data := capturedMADs(t, "cm-rping")
	var kinds []wire.CMKind
	for _, mad := range mads {
		kinds = append(kinds, parseCM(t, mad).Kind)
	}
	if want := []wire.CMKind{wire.REQ, wire.REP, wire.RTU, wire.DREQ, wire.DREP}; !slices.Equal(kinds, want) {
		t.Fatalf("the messages are %#x, want %#x", kinds, want)
	}
	client, server := netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")
	request, reply := parseCM(t, mads[0]), parseCM(t, mads[1])
	var a wire.Addressing
	if !a.Parse(request.Private) || a.Source.Addr() != client || a.Destination != server || !bytes.HasPrefix(request.Private, a.Append(nil)) {
		t.Errorf("the addressing is %+v", a)
	}
	if request.MTU != ib.MTU1024 || request.Transport != wire.RC || request.PKey != 0xffff ||
		wire.Address(request.LocalGID) != client || wire.Address(request.RemoteGID) != server {
		t.Errorf("the REQ is %+v", request)
	}
	if reply.RemoteID != request.LocalID || data[0].DestQPN != reply.QPN || data[0].PSN != reply.PSN || data[1].DestQPN != request.QPN {
		t.Errorf("the REP is %+v, and the first packets are %+v", reply, data[:2])
	}

	mads, _ = capturedMADs(t, "cm-reject")
	request, reply = parseCM(t, mads[0]), parseCM(t, mads[1])
	if uint16(request.Service) != 7175 || reply.Kind != wire.REJ || reply.Reason != 8 || reply.About != wire.AboutREQ {
		t.Errorf("service %#x is answered with %+v", request.Service, reply)
	}
}

func TestPrivateDataFillsEachMessage(t *testing.T) {
	for kind, size := range map[wire.CMKind]int{
		wire.REQ: 92, wire.MRA: 222, wire.REJ: 148, wire.REP: 196, wire.RTU: 224, wire.DREQ: 220, wire.DREP: 224, wire.SIDRReq: 216, wire.SIDRRep: 136,
	} {
		sent := wire.CM{Kind: kind, Transaction: 1, LocalID: 2, Private: bytes.Repeat([]byte{0xff}, size)}
		if got := parseCM(t, sent.Append([]byte("kept"))[4:]); kind.PrivateSize() != size || !reflect.DeepEqual(got, sent) {
			t.Errorf("%#x holds %d B, want %d, and comes back as %+v", kind, kind.PrivateSize(), size, got)
		}
	}
}

func TestCMParseRefuses(t *testing.T) {
	good := (&wire.CM{Kind: wire.RTU}).Append(nil)
	with := func(at int, value byte) []byte { return slices.Replace(slices.Clone(good), at, at+1, value) }
	for name, mad := range map[string][]byte{
		"empty": nil, "short": good[:255], "long": append(slices.Clone(good), 0),
		"base version": with(0, 2), "class": with(1, 3), "class version": with(2, 1), "method": with(3, 1), "attribute": with(17, 0x19),
	} {
		if err := new(wire.CM).Parse(mad); !errors.Is(err, wire.ErrNotCM) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzCM(f *testing.F) {
	mads, _ := capturedMADs(f, "cm-*")
	for _, mad := range mads {
		f.Add(mad)
	}
	for _, kind := range []wire.CMKind{wire.MRA, wire.SIDRReq, wire.SIDRRep} {
		f.Add((&wire.CM{Kind: kind}).Append(nil))
	}
	f.Fuzz(func(t *testing.T, mad []byte) {
		var first wire.CM
		if first.Parse(mad) != nil {
			return
		}
		if second := parseCM(t, first.Append(nil)); !reflect.DeepEqual(first, second) {
			t.Errorf("%+v comes back as %+v", first, second)
		}
	})
}

func FuzzAddressing(f *testing.F) {
	for _, e := range []wire.Envelope{overIPv4, overIPv6} {
		b := (&wire.Addressing{Source: netip.AddrPortFrom(e.Source, 7471), Destination: e.Destination}).Append(nil)
		f.Add(b)
		f.Add(b[:wire.AddressingSize-1])
	}
	f.Fuzz(func(t *testing.T, private []byte) {
		var first, second wire.Addressing
		if !first.Parse(private) {
			return
		}
		if encoded := first.Append(nil); len(encoded) != wire.AddressingSize || !second.Parse(encoded) || first != second {
			t.Errorf("%x is %+v, but encodes as %x", private, first, encoded)
		}
	})
}
