package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/softhca/softhca/verbs"
)

// A message is a fixed pattern whose last bytes, up to eight, may be replaced by a
// stamp that counts the messages. Each stamp is checked as it arrives, and the
// whole pattern after each round.

// layout places messages in a region so that each ends a cache line, and so an aligned word.
type layout struct {
	size, stride, slots int
	stampShift          uint // drops the bytes of the final word that a short message lacks
}

func newLayout(size, slots int) layout {
	return layout{size: size, stride: (size + 63) &^ 63, slots: slots, stampShift: uint(64 - 8*min(size, 8))}
}

func (l *layout) total() int            { return l.slots * l.stride }
func (l *layout) offset(slot int) int   { return (slot+1)*l.stride - l.size }
func (l *layout) lastWord(slot int) int { return (slot+1)*l.stride - 8 }

func (l *layout) message(mr *verbs.MR, slot int) []byte { return mr.Bytes()[l.offset(slot):][:l.size] }

// stamp returns the final word of message number i. Its top bit tells it from a wiped inbox.
func (l *layout) stamp(i uint64) uint64 { return i<<l.stampShift | 1<<63 }

func (l *link) putStamp(slot int, i uint64) {
	binary.LittleEndian.PutUint64(l.outbox.Bytes()[l.lastWord(slot):], l.stamp(i))
}

func (l *link) checkStamp(slot int, i uint64) error {
	if got := l.inbox.Load64(l.lastWord(slot)); got != l.stamp(i) {
		return fmt.Errorf("message %d ends with %#x, and should end with %#x", i, got, l.stamp(i))
	}
	return nil
}

func pattern(of side) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{byte(of)}) }

func (l *link) fillOutbox() {
	first := l.message(l.outbox, 0)
	_, _ = pattern(l.side).Read(first) // never fails
	for slot := range l.slots {
		copy(l.message(l.outbox, slot), first)
		l.putStamp(slot, 0)
	}
}

func (l *link) wipeInbox() {
	if !l.test.atomic {
		clear(l.inbox.Bytes())
	}
}

// checkInbox compares what the last of n messages left in each slot with the other side's pattern.
func (l *link) checkInbox(n int) error {
	want := make([]byte, min(l.size, 64<<10))
	for i := range uint64(min(n, l.slots)) {
		slot := int((l.done - 1 - i) % uint64(l.slots))
		source := pattern(l.side ^ (initiator | target))
		body := l.message(l.inbox, slot)[:max(l.size-8, 0)]
		for at := 0; at < len(body); at += len(want) {
			part := body[at:min(at+len(want), len(body))]
			if _, _ = source.Read(want); !bytes.Equal(part, want[:len(part)]) {
				return fmt.Errorf("the data is wrong between bytes %d and %d of a message", at, at+len(part))
			}
		}
		stamp := l.done - 1 - i
		if l.test.target == nil {
			stamp = 0 // one-sided tests move the same message over and over
		}
		if err := l.checkStamp(slot, stamp); err != nil {
			return err
		}
	}
	return nil
}

// carrying returns a request for the message in each slot of the outbox.
func (l *link) carrying(opcode verbs.Opcode) []verbs.SendWR {
	wrs := make([]verbs.SendWR, l.slots)
	for slot := range wrs {
		wrs[slot] = verbs.SendWR{Opcode: opcode, UD: l.dest, Remote: l.theirs.Inbox.At(uint64(l.offset(slot)))}
		if l.size <= inlineSize {
			wrs[slot].Inline = l.message(l.outbox, slot)
		} else {
			wrs[slot].SGList = []verbs.SGE{l.outbox.SGE(l.offset(slot), l.size)}
		}
	}
	return wrs
}

// fetching returns a request that brings a message from the other side into the inbox.
func (l *link) fetching(opcode verbs.Opcode, from verbs.RemoteRegion) []verbs.SendWR {
	return []verbs.SendWR{{Opcode: opcode, SGList: l.receives[0].SGList, Remote: from.At(uint64(l.offset(0))), Add: 1}}
}
