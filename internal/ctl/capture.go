package ctl

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/softhca/softhca/internal/wire"
)

// A capture's pipe carries records: a time in nanoseconds, a length, and an IP packet of
// that length. The last has length 0, and in place of its time the packets that were missed.
const recordHeaderSize = 8 + 2

// AppendRecord adds a packet to a capture.
func AppendRecord(b []byte, at time.Time, e *wire.Envelope, packet []byte) []byte {
	b = append(binary.LittleEndian.AppendUint64(b, uint64(at.UnixNano())), 0, 0)
	start := len(b)
	b = e.Append(b, packet)
	binary.LittleEndian.PutUint16(b[start-2:], uint16(len(b)-start))
	return b
}

// AppendLastRecord ends a capture.
func AppendLastRecord(b []byte, missed uint64) []byte {
	return append(binary.LittleEndian.AppendUint64(b, missed), 0, 0)
}

// Capture is the packets that a daemon lets its caller see.
type Capture struct {
	client  *Client
	pipe    *os.File
	records *bufio.Reader
	packet  []byte
	// Missed counts the packets for which the reader was too slow. It is set at the end.
	Missed uint64
}

// StartCapture asks the daemon at path for all packets from now on.
func StartCapture(ctx context.Context, path string) (*Capture, error) {
	client, err := Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	c := &Capture{client: client}
	err = client.During(ctx, func() error {
		fds, err := client.Fetch(OpStartCapture, nil, 1)
		if err == nil {
			c.pipe = os.NewFile(uintptr(fds[0]), "capture")
		}
		return err
	})
	if err != nil {
		c.Close()
		return nil, err
	}
	c.records = bufio.NewReaderSize(c.pipe, 1<<20)
	return c, nil
}

var errCaptureCut = errors.New("the capture was cut short: the daemon died, or stopped before all was read")

// Next returns an IP packet, which is valid until the next call. It returns io.EOF after
// the last, once Stop has been called or the daemon has stopped.
func (c *Capture) Next() (at time.Time, packet []byte, err error) {
	var header [recordHeaderSize]byte
	if _, err := io.ReadFull(c.records, header[:]); err != nil {
		return at, nil, errCaptureCut
	}
	word, size := binary.LittleEndian.Uint64(header[:]), int(binary.LittleEndian.Uint16(header[8:]))
	if size == 0 {
		c.Missed = word
		return at, nil, io.EOF
	}
	c.packet = slices.Grow(c.packet[:0], size)[:size]
	if _, err := io.ReadFull(c.records, c.packet); err != nil {
		return at, nil, errCaptureCut
	}
	return time.Unix(0, int64(word)), c.packet, nil
}

// Idle reports whether Next may have to wait.
func (c *Capture) Idle() bool { return c.records.Buffered() == 0 }

// Stop ends the capture after the packets so far. It may be called while Next waits.
func (c *Capture) Stop() { _ = c.client.Call(OpStopCapture, nil) } // a daemon that has gone has stopped it

// Close releases the capture.
func (c *Capture) Close() {
	c.client.Close()
	_ = c.pipe.Close()
}
