//go:build linux

package process

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"

	"github.com/softhca/softhca/verbs"
)

// A message holds its number and the complement, so that a torn one shows.
const messageSize = 16

// send sends the next count messages, and waits for their completions.
func (c *child) send(count int) { c.sendThen(count, func() {}) }

// sendThen is send with something to do once the last message has been posted.
func (c *child) sendThen(count int, posted func()) {
	var message [messageSize]byte
	var wcs [sendDepth]verbs.WC
	for pending := 0; count+pending > 0; {
		if count > 0 && pending < sendDepth {
			binary.NativeEndian.PutUint64(message[:], c.sent)
			binary.NativeEndian.PutUint64(message[8:], ^c.sent)
			c.post(c.qp, verbs.SendWR{Opcode: verbs.OpSend, Inline: message[:]})
			c.sent, count, pending = c.sent+1, count-1, pending+1
			if count == 0 {
				posted()
			}
			continue
		}
		n, err := c.cq.Wait(context.Background(), wcs[:])
		check(c.t, err)
		for _, wc := range wcs[:n] {
			if wc.Err() != nil {
				c.t.Fatalf("send: %v: %v", wc.Err(), c.qp.Explain())
			}
		}
		pending -= n
	}
}

// stream is the receiving end of one child's messages.
type stream struct {
	qp                       *verbs.QP
	buffers                  *verbs.MR
	posted, arrived, flushed uint64
}

// receiver checks the streams that share an end's completion queue.
type receiver struct {
	*end
	polls   bool // in place of calling Wait
	streams map[verbs.QPN]*stream
}

func newReceiver(e *end, polls bool) *receiver {
	return &receiver{end: e, polls: polls, streams: map[verbs.QPN]*stream{}}
}

func (r *receiver) follow(qp *verbs.QP) *stream {
	r.t.Helper()
	buffers, err := r.pd.AllocMR(recvDepth*messageSize, verbs.AccessLocalWrite)
	check(r.t, err)
	r.streams[qp.Num()] = &stream{qp: qp, buffers: buffers}
	return r.streams[qp.Num()]
}

func bufferOf(number uint64) int { return int(number%recvDepth) * messageSize }

// expect posts receives for count more messages.
func (r *receiver) expect(s *stream, count int) {
	r.t.Helper()
	for range count {
		if _, err := s.qp.PostRecv(verbs.RecvWR{WRID: s.posted, SGList: []verbs.SGE{s.buffers.SGE(bufferOf(s.posted), messageSize)}}); err != nil {
			r.t.Fatalf("%v", err)
		}
		s.posted++
	}
}

// drain takes the completions of all streams, until every receive of s has had one.
func (r *receiver) drain(s *stream) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience/2)
	defer cancel()
	var wcs [64]verbs.WC
	for s.arrived+s.flushed < s.posted {
		n, err := r.next(ctx, wcs[:])
		if err != nil {
			return fmt.Errorf("qp %v: of %d receives, %d arrived and %d were flushed: %w", s.qp.Num(), s.posted, s.arrived, s.flushed, err)
		}
		for _, wc := range wcs[:n] {
			from := r.streams[wc.QPN]
			if from == nil {
				return fmt.Errorf("a completion for no stream: %+v", wc)
			}
			if err := from.take(wc); err != nil {
				return fmt.Errorf("qp %v: %w", wc.QPN, err)
			}
		}
	}
	return nil
}

func (r *receiver) next(ctx context.Context, wcs []verbs.WC) (int, error) {
	if !r.polls {
		return r.cq.Wait(ctx, wcs)
	}
	for ctx.Err() == nil {
		if n, err := r.cq.Poll(wcs); n > 0 || err != nil {
			return n, err
		}
		runtime.Gosched()
	}
	return 0, ctx.Err()
}

// take insists that receives complete once each and in order, and that none
// succeeds after one has been flushed.
func (s *stream) take(wc verbs.WC) error {
	number := s.arrived + s.flushed
	first, second := s.buffers.Load64(bufferOf(number)), s.buffers.Load64(bufferOf(number)+8)
	switch {
	case wc.WRID != number:
		return fmt.Errorf("receive %d completed (%w); want %d", wc.WRID, wc.Status, number)
	case wc.Status == verbs.StatusWRFlushErr:
		s.flushed++
	case wc.Err() != nil || s.flushed > 0:
		return fmt.Errorf("receive %d, after %d were flushed: %w", number, s.flushed, errors.Join(wc.Status, s.qp.Explain()))
	case wc.ByteLen != messageSize || first != number || second != ^number:
		return fmt.Errorf("receive %d holds %d B: %#x, %#x", number, wc.ByteLen, first, second)
	default:
		s.arrived++
	}
	return nil
}

// wantAll checks that nothing of s was lost.
func (r *receiver) wantAll(s *stream) {
	r.t.Helper()
	check(r.t, r.drain(s))
	if s.arrived != s.posted {
		r.t.Fatalf("qp %v: %d of %d messages arrived: %v", s.qp.Num(), s.arrived, s.posted, s.qp.Explain())
	}
}
