package rdmacm

import (
	"bytes"
	"testing"

	"github.com/softhca/softhca/verbs"
)

// FuzzStreamFlow runs two ends on any schedule. Neither may find fault with the other, and all that is written must arrive.
func FuzzStreamFlow(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0, 1, 6, 0, 1, 1, 7, 0}, 200))
	f.Add(bytes.Repeat([]byte{0, 255, 6, 0, 5, 0, 3, 200, 7, 0, 4, 0}, 100))
	f.Fuzz(func(t *testing.T, schedule []byte) {
		type message struct {
			length int
			imm    uint32
		}
		var ends [2]flow
		var toward [2][]message
		write := func(i, n int) bool {
			ends[i].written += uint64(min(n, ends[i].room()))
			return true
		}
		read := func(i, n int) bool {
			n = min(n, ends[i].unread())
			ends[i].read += uint64(n)
			return n > 0
		}
		arrive := func(i, _ int) bool {
			if len(toward[i]) == 0 {
				return false
			}
			m := toward[i][0]
			if err := ends[i].take(m.length, m.imm); err != nil {
				t.Fatal(err)
			}
			toward[i], ends[1-i].acked = toward[i][1:], ends[i].arrived
			return true
		}
		send := func(i, _ int) bool {
			length, imm, due := ends[i].next()
			if due {
				toward[1-i] = append(toward[1-i], message{length, imm})
			}
			return due
		}
		steps := []func(end, n int) bool{write, read, arrive, send}
		for ; len(schedule) >= 2; schedule = schedule[2:] {
			steps[schedule[0]/2%4](int(schedule[0]%2), int(schedule[1])*int(schedule[1]))
		}
		ends[0].stage, ends[1].stage = stageEnded, stageEnded
		for busy := true; busy; {
			busy = arrive(0, 0) || arrive(1, 0) || send(0, 0) || send(1, 0) || read(0, ringSize) || read(1, ringSize)
		}
		for i, end := range ends {
			if end.peerStage != stageEnded || end.read != ends[1-i].written || end.room() == 0 {
				t.Fatalf("they are stuck at %+v", ends)
			}
		}
	})
}

// FuzzStreamMessages gives an end any messages. Those that it takes must keep it inside its rings.
func FuzzStreamMessages(f *testing.F) {
	f.Add(uint32(ringSize), uint32(100), uint32(1), uint32(1<<immStageShift|1<<immReceivesShift))
	f.Fuzz(func(t *testing.T, length1, imm1, length2, imm2 uint32) {
		end := flow{written: 100, sent: 100, acked: 100, spent: 1}
		_ = end.take(int(length1), imm1)
		_ = end.take(int(length2), imm2)
		if end.arrived > ringSize || end.freed > end.sent || end.spent < 0 {
			t.Fatalf("it has come to %+v", end)
		}
	})
}

func FuzzStreamGreeting(f *testing.F) {
	f.Add(greet(verbs.RemoteRegion{Addr: 4096, Length: ringSize, RKey: 7}).PrivateData)
	f.Add([]byte(streamMagic))
	f.Fuzz(func(t *testing.T, private []byte) {
		ring, err := parseGreeting(private)
		switch {
		case err == nil && !bytes.HasPrefix(private, greet(ring).PrivateData):
			t.Fatalf("%q is taken for %+v", private, ring)
		case err != nil && !bytes.HasSuffix(refusal(err), []byte(err.Error())):
			t.Fatalf("a rejection has no room for %q", err)
		}
	})
}
