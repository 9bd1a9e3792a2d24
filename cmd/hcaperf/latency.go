package main

import (
	"context"
	"fmt"
	"time"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/verbs"
)

func writePing(l *link, n int) error { return l.pingPong(verbs.OpRDMAWrite, n, true) }
func writePong(l *link, n int) error { return l.pingPong(verbs.OpRDMAWrite, n, false) }
func sendPing(l *link, n int) error  { return l.pingPong(verbs.OpSend, n, true) }
func sendPong(l *link, n int) error  { return l.pingPong(verbs.OpSend, n, false) }

const lostAfter = 5 * time.Second

// watchForLoss makes a ping-pong fail, where it would wait for ever.
func (l *link) watchForLoss(patience time.Duration) {
	errLost := fmt.Errorf("no answer came in %v, so the network has lost a packet, which only RC sends again; use --type rc, or a smaller --size", patience)
	ctx, cancel := context.WithCancelCause(l.ctx)
	l.ctx, l.patience, l.watchdog = ctx, patience, time.AfterFunc(patience, func() { cancel(errLost) })
	l.watchdog.Stop()
}

// pingPong answers each message only once it has seen that message's data.
func (l *link) pingPong(opcode verbs.Opcode, n int, first bool) error {
	wr, await := l.carrying(opcode), l.awaitWrite
	if opcode == verbs.OpSend {
		await = l.awaitSend
	}
	if l.watchdog != nil {
		defer l.watchdog.Stop()
	}
	for i, end := l.done, l.done+uint64(n); i < end; i++ {
		if l.watchdog != nil {
			l.watchdog.Reset(l.patience)
		}
		if !first {
			if err := await(i); err != nil {
				return err
			}
		}
		l.putStamp(0, i)
		err := l.post(wr, i+1 == end)
		// A receive is given back after the next send, while that travels.
		if err == nil && opcode == verbs.OpSend && (i > 0 || !first) {
			err = l.repost(0, 1)
		}
		if err == nil && first {
			err = await(i)
		}
		if err != nil {
			return err
		}
	}
	return l.drain()
}

func (l *link) awaitWrite(i uint64) error {
	pace := spin.Waiter{Habit: l.habit}
	for word, want := l.lastWord(0), l.stamp(i); l.inbox.Load64(word) != want; {
		if err := l.stall(&pace); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) awaitSend(i uint64) error {
	wcs, err := l.wait(l.recvCQ)
	if err != nil {
		return err
	}
	if err := l.checkLength(&wcs[0]); err != nil {
		return err
	}
	return l.checkStamp(0, i)
}

func readEach(l *link, n int) error {
	wr := l.fetching(verbs.OpRDMARead, l.theirs.Outbox)
	for range n {
		clear(l.inbox.Bytes()[l.lastWord(0):])
		if err := l.roundTrip(wr); err != nil {
			return err
		}
		if err := l.checkStamp(0, 0); err != nil {
			return err
		}
	}
	return nil
}

func fetchAddEach(l *link, n int) error {
	wr := l.fetching(verbs.OpFetchAdd, l.theirs.Inbox)
	for i, end := l.done, l.done+uint64(n); i < end; i++ {
		if err := l.roundTrip(wr); err != nil {
			return err
		}
		if got := l.inbox.Load64(l.lastWord(0)); got != i {
			return fmt.Errorf("fetch-add number %d found %d", i, got)
		}
	}
	return nil
}

func (l *link) roundTrip(wr []verbs.SendWR) error {
	if err := l.post(wr, true); err != nil {
		return err
	}
	return l.drain()
}
