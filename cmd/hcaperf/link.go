package main

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

const (
	// inlineSize is the largest message that rides in its request.
	inlineSize = 64
	// latencyWindow is the depth of the queues in a test that has one message in flight.
	latencyWindow = 128
	// slotBytes bounds the buffers of the messages in flight, so that large ones stay in the cache.
	slotBytes = 4 << 20
)

// link is one end of a test's connection.
type link struct {
	ctx  context.Context
	test *test
	side side
	peer line

	device   *verbs.Device
	port     int
	remote   netip.Addr    // of the other machine, if there is one
	watchdog *time.Timer   // nil unless a message can be lost for good
	patience time.Duration // of that

	pd             *verbs.PD
	qp             *verbs.QP
	idle           []*verbs.QP
	sendCQ, recvCQ *verbs.CQ
	srq            *verbs.SRQ         // nil without --srq
	channel        *verbs.CompChannel // nil without --events
	dest           verbs.UDDest
	grh            int // the bytes that a receive has before its message
	layout
	outbox, inbox, credits *verbs.MR
	theirs                 greeting
	habit                  *spin.Habit // nil unless the daemon executes the requests

	window, list, signalEvery   uint64
	posted, signaled, completed uint64 // send requests
	done                        uint64 // iterations of earlier rounds

	wcs      []verbs.WC     // one in a latency test, where a look for a second would delay the answer
	receives []verbs.RecvWR // the same twice over, so that any run of them is one slice
}

// post posts at most l.list requests, and signals often enough to keep the send queue moving.
func (l *link) post(wrs []verbs.SendWR, signaled bool) error {
	l.posted += uint64(len(wrs))
	last := &wrs[len(wrs)-1]
	if signaled || l.posted-l.signaled >= l.signalEvery {
		last.WRID, last.Flags, l.signaled = l.posted, verbs.SendSignaled, l.posted
	}
	_, err := l.qp.PostSend(wrs...)
	last.Flags = 0
	// Making room now, while the messages travel, keeps that off the next ones' path.
	for err == nil && l.posted-l.completed > l.window-l.list {
		err = l.reap()
	}
	return err
}

// reap waits for one or more send completions.
func (l *link) reap() error {
	wcs, err := l.wait(l.sendCQ)
	if err == nil {
		l.completed = wcs[len(wcs)-1].WRID
	}
	return err
}

// drain waits for all requests, of which the last must have been signaled.
func (l *link) drain() (err error) {
	for err == nil && l.completed < l.posted {
		err = l.reap()
	}
	return err
}

func (l *link) wait(cq *verbs.CQ) (_ []verbs.WC, err error) {
	var n int
	if l.channel == nil {
		n, err = cq.Wait(l.ctx, l.wcs)
	} else {
		n, err = l.sleep(cq)
	}
	for i := range n {
		if l.wcs[i].Status != verbs.StatusSuccess {
			return nil, l.qp.Explain()
		}
	}
	return l.wcs[:n], err
}

// sleep is Wait without the polling.
func (l *link) sleep(cq *verbs.CQ) (int, error) {
	for armed := false; ; armed = !armed {
		n, err := cq.Poll(l.wcs)
		switch {
		case n > 0 || err != nil:
			return n, err
		case armed:
			_, err = l.channel.GetCQEvent(l.ctx)
		default:
			err = cq.ReqNotify(false)
		}
		if err != nil {
			return 0, err
		}
	}
}

// repost gives back n receives, of which the first was that of message number first.
func (l *link) repost(first uint64, n int) (err error) {
	if wrs := l.receives[first%l.window:][:n]; l.srq != nil {
		_, err = l.srq.PostRecv(wrs...)
	} else {
		_, err = l.qp.PostRecv(wrs...)
	}
	return err
}

// stall is called while memory has not yet changed as it should. Nothing can wake a
// process for that, so it never sleeps.
func (l *link) stall(pace *spin.Waiter) error {
	if pace.Again() {
		return nil
	}
	if l.watchdog != nil && l.ctx.Err() != nil {
		return l.ctx.Err()
	}
	sys.Yield()
	n, err := l.sendCQ.Poll(l.wcs[:1])
	if n > 0 {
		if l.completed = l.wcs[0].WRID; l.wcs[0].Err() != nil {
			return l.qp.Explain()
		}
	}
	return err
}

func (l *link) checkLength(wc *verbs.WC) error {
	if wc.ByteLen != l.grh+l.size {
		return fmt.Errorf("a message of %d B arrived with %d B", l.size, wc.ByteLen-l.grh)
	}
	return nil
}
