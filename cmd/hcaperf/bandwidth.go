package main

import (
	"encoding/binary"
	"slices"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/verbs"
)

func writeStream(l *link, n int) error { return l.stream(l.carrying(verbs.OpRDMAWrite), n) }
func readStream(l *link, n int) error {
	return l.stream(l.fetching(verbs.OpRDMARead, l.theirs.Outbox), n)
}

func (l *link) stream(wr []verbs.SendWR, n int) error {
	for wrs := slices.Repeat(wr, int(l.list)); n > 0; n -= len(wrs) {
		wrs = wrs[:min(len(wrs), n)]
		if err := l.post(wrs, len(wrs) == n); err != nil {
			return err
		}
	}
	return l.drain()
}

// sendStream sends whenever the receiver has receives posted. It ends when the
// receiver has polled and checked the last message.
func sendStream(l *link, n int) error {
	wrs, slot := l.carrying(verbs.OpSend), int(l.done%l.window)
	end := l.done + uint64(n)
	for i, consumed := l.done, l.done; i < end; {
		var err error
		if i-consumed == l.window {
			if consumed, err = l.awaitCredits(consumed + 1); err != nil {
				return err
			}
		}
		first := slot
		for stop := i + min(l.list, end-i, consumed+l.window-i, uint64(l.slots-slot)); i < stop; i, slot = i+1, slot+1 {
			l.putStamp(slot, i)
		}
		if err := l.post(wrs[first:slot], i == end); err != nil {
			return err
		}
		if slot == l.slots {
			slot = 0
		}
	}
	if _, err := l.awaitCredits(end); err != nil {
		return err
	}
	return l.drain()
}

// awaitCredits returns how many messages the receiver has consumed, once that is at least want.
func (l *link) awaitCredits(want uint64) (uint64, error) {
	for pace := (spin.Waiter{Habit: l.habit}); ; {
		if consumed := l.credits.Load64(0); consumed >= want {
			return consumed, nil
		}
		if err := l.stall(&pace); err != nil {
			return 0, err
		}
	}
}

// receiveStream checks each message, reposts its receive, and tells the sender from time to time.
func receiveStream(l *link, n int) error {
	var count [8]byte
	credit := []verbs.SendWR{{Opcode: verbs.OpRDMAWrite, Inline: count[:], Remote: l.theirs.Credits.At(0)}}
	slot, end := int(l.done%l.window), l.done+uint64(n)
	for i, told := l.done, l.done; i < end; {
		wcs, err := l.wait(l.recvCQ)
		if err != nil {
			return err
		}
		for k := range wcs {
			if err := l.checkLength(&wcs[k]); err != nil {
				return err
			}
			if err := l.checkStamp(slot, i+uint64(k)); err != nil {
				return err
			}
			if slot++; slot == l.slots {
				slot = 0
			}
		}
		// The last buffers stay the program's, since they are checked after the round.
		if next := i + l.window; next < end {
			if err := l.repost(i, min(len(wcs), int(end-next))); err != nil {
				return err
			}
		}
		if i += uint64(len(wcs)); i-told >= l.signalEvery || i == end {
			told = i
			binary.NativeEndian.PutUint64(count[:], i)
			if err := l.post(credit, i == end); err != nil {
				return err
			}
		}
	}
	return l.drain()
}
