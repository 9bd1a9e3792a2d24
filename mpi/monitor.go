package mpi

import (
	"encoding/json"
	"time"

	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/verbs"
)

// A launcher other than hcarun has no deadlock monitor, so rank 0 is the monitor, and asks the other ranks over their QPs.
// These packets bypass the rings and the counts of packets, which are what the monitor looks at.

// The tags of a monitorPacket.
const (
	questionTag = iota
	answerTag
	releaseTag
)

const (
	// askAfter spares a job whose stalls are short the connections to rank 0.
	askAfter = time.Second
	// A packet of the monitor's wakes blocked calls, which need a moment to sleep again.
	settleTries, settlePause = 50, 2 * time.Millisecond
	// releaseGrace lets a rank that is released from Finalize print its own error before the job is aborted.
	releaseGrace = 2 * time.Second
)

// relay is a rank's end of those packets.
type relay struct {
	engine  *engine
	status  func() stall.Status
	release func()
	answers chan stall.Status // at rank 0, which asks one rank at a time
}

// arrive handles a packet. The engine is locked.
func (r *relay) arrive(tag int32, payload []byte) {
	e := r.engine
	switch {
	case e.leaving:
	case tag == questionTag:
		e.workers.Go(r.answer)
	case tag == releaseTag:
		e.workers.Go(r.release)
	default:
		var s stall.Status
		_ = json.Unmarshal(payload, &s) // a rank that cannot be understood is not blocked
		select {
		case r.answers <- s:
		default:
		}
	}
}

func (r *relay) settledStatus() stall.Status {
	s := r.status()
	for try := 0; !s.Blocked && s.BlockedFor > 0 && try < settleTries; try++ {
		time.Sleep(settlePause)
		s = r.status()
	}
	return s
}

func (r *relay) answer() {
	s := r.settledStatus()
	for {
		text, _ := json.Marshal(s) // it holds only numbers and strings
		if len(text) <= sharedPayload {
			r.send(0, answerTag, text)
			return
		}
		s.Calls = s.Calls[:len(s.Calls)/2]
	}
}

// send reports whether the packet has arrived. It waits by the clock, so that it is no blocked call itself.
func (r *relay) send(rank int, tag int32, payload []byte) bool {
	e := r.engine
	e.lock()
	defer e.unlock()
	until := func(done func() bool) bool {
		for e.err == nil && !e.leaving && !done() {
			e.pause(settlePause)
		}
		return e.err == nil && !e.leaving
	}
	p := e.peer(rank)
	if !until(func() bool { e.reach(p); return e.hasRoom(p, 1) }) {
		return false
	}
	f := e.withChunk(headerSize + len(payload))
	copy(f.chunk.bytes, bytesAt(&header{kind: monitorPacket, tag: tag}))
	copy(f.chunk.bytes[headerSize:], payload)
	e.post(p, verbs.OpSend, verbs.RemoteAddr{}, f)
	posted := p.posted
	return until(func() bool { e.reap(); return p.completed >= posted })
}

// ask waits for as long as it takes: a rank that makes no progress answers in its next call.
func (r *relay) ask(rank int) stall.Status {
	if rank == 0 {
		s := r.settledStatus()
		s.Blocked = s.Blocked && s.BlockedFor >= askAfter
		return s
	}
	if r.send(rank, questionTag, nil) {
		select {
		case s := <-r.answers:
			return s
		case <-r.engine.ctx.Done():
		}
	}
	return stall.Status{}
}

// conclude acts on rank 0's finding.
func (r *relay) conclude(found stall.Finding) {
	warn(found.Report)
	if !found.Fatal {
		return
	}
	for i := len(found.Finalizing) - 1; i >= 0; i-- { // rank 0 comes last, since it can send nothing afterwards
		if rank := found.Finalizing[i]; rank == 0 {
			r.release()
		} else {
			r.send(rank, releaseTag, nil)
		}
	}
	if len(found.Finalizing) > 0 {
		select {
		case <-time.After(releaseGrace):
		case <-r.engine.ctx.Done(): // the rank has ended, and the others lose their connections to it
			return
		}
	}
	r.engine.job.abort(1, r.engine.errorf(ErrDeadlock, "the job is aborted, because it is deadlocked"))
}
