package ctl

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/wire"
)

// FuzzCapture puts any bytes after a good record.
func FuzzCapture(f *testing.F) {
	e := &wire.Envelope{Source: netip.IPv6Loopback(), Destination: netip.IPv6Loopback()}
	when, packet := time.Unix(1, 2), make([]byte, wire.MinPacket)
	f.Add(AppendLastRecord(nil, 7))
	f.Add(AppendRecord(nil, when, e, packet)[:20])
	f.Fuzz(func(t *testing.T, rest []byte) {
		c := Capture{records: bufio.NewReader(bytes.NewReader(append(AppendRecord(nil, when, e, packet), rest...)))}
		at, got, err := c.Next()
		if err != nil || !at.Equal(when) || !bytes.Equal(got, e.Append(nil, packet)) {
			t.Fatalf("the first record is %v, %x, %v", at, got, err)
		}
		for {
			if _, got, err = c.Next(); err != nil {
				break
			}
			rest = rest[recordHeaderSize+len(got):]
		}
		if whole := bytes.HasPrefix(rest, AppendLastRecord(nil, c.Missed)); errors.Is(err, io.EOF) != whole {
			t.Errorf("at %x it says %v", rest, err)
		}
	})
}
