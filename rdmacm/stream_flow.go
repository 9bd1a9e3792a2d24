package rdmacm

import (
	"syscall"

	"github.com/softhca/softhca/internal/errs"
)

// Each direction of a stream is a ring of bytes at its reader. A message is an RDMA write with
// immediate data to the next place in that ring, and may be empty. It needs two kinds of credit:
// room in the ring, which reading gives back, and a receive, which is posted again on arrival.
// So small writes cost no more room than their bytes.
//
// These figures belong to the protocol's version.
const (
	ringSize    = 256 << 10
	streamDepth = 64 // of both work queues
	// chunkSize lets the copies at both ends overlap with the transfer.
	chunkSize = ringSize / 4
)

// The immediate data of a message, from its lowest bits up: the bytes and the receives that it gives back, and a stage.
const (
	immBytesMask     = 1<<immReceivesShift - 1
	immReceivesShift = 22
	immStageShift    = 30
)

// stage says how far an end has come. It travels with the last of that end's data, or after it.
type stage uint32

const (
	stageOpen   stage = iota
	stageEnded        // it writes no more
	stageClosed       // nor does it read, so its peer sends nothing more, and leaves it to disconnect
)

// flow keeps the accounts of a stream. Positions count bytes from its start.
type flow struct {
	written, sent    uint64
	acked            uint64 // the peer's adapter has these
	freed            uint64 // the peer has read these
	spent            int    // the peer's receives that it has not given back
	stage, stageSent stage

	arrived, read uint64
	told          uint64 // the peer knows that these have been read
	owed          int    // receives to give back
	peerStage     stage
}

// room returns how much can be written in one piece. It counts only what the peer has a place
// for, so that closing never waits for a reader.
func (f *flow) room() int {
	return int(min(min(f.acked, f.freed)+ringSize-f.written, toEdge(f.written), chunkSize))
}

// unread returns how much can be read in one piece.
func (f *flow) unread() int { return int(min(f.arrived-f.read, toEdge(f.read), chunkSize)) }

func toEdge(position uint64) uint64 { return ringSize - position%ringSize }

// next takes the message that is due, if any. Its bytes are those before f.sent.
func (f *flow) next() (length int, imm uint32, due bool) {
	length = int(min(f.written-f.sent, toEdge(f.sent)))
	// The last receive is kept for giving many back, or both ends could be left with none.
	if f.owed >= streamDepth/2 {
		due = f.spent < streamDepth
	} else {
		due = f.spent < streamDepth-1 && (length > 0 || f.stage != f.stageSent || f.read-f.told >= chunkSize)
	}
	if !due || max(f.stageSent, f.peerStage) == stageClosed {
		return 0, 0, false
	}
	imm = uint32(f.read-f.told) | uint32(f.owed)<<immReceivesShift
	f.sent, f.spent, f.told, f.owed = f.sent+uint64(length), f.spent+1, f.read, 0
	if f.sent == f.written {
		f.stageSent = f.stage
	}
	return length, imm | uint32(f.stageSent)<<immStageShift, true
}

// take accounts for a message of the peer's. One that breaks the rules changes nothing.
func (f *flow) take(length int, imm uint32) error {
	bytes, receives, reached := uint64(imm&immBytesMask), int(uint8(imm>>immReceivesShift)), stage(imm>>immStageShift)
	switch {
	case reached < f.peerStage || reached > stageClosed || f.peerStage != stageOpen && length > 0:
		return violation("went on after its end")
	case f.owed == streamDepth || uint64(length) > min(f.told+ringSize-f.arrived, toEdge(f.arrived)):
		return violation("sent more than it had credit for")
	case bytes > f.sent-f.freed || receives > f.spent:
		return violation("gave back more credit than was used")
	}
	f.arrived, f.owed, f.peerStage = f.arrived+uint64(length), f.owed+1, reached
	f.freed, f.spent = f.freed+bytes, f.spent-receives
	return nil
}

func violation(what string) error {
	return errs.New(syscall.EPROTO, "the peer has broken the stream's protocol: it %s", what)
}
