package stall

import (
	"bufio"
	"encoding/json"
	"io"
	"sync"
	"time"
)

// Variable names the descriptor of a rank's socket to its launcher's monitor.
const Variable = "HCARUN_MONITOR_FD"

const (
	// patience is how long a rank has to answer. One that is stopped is not deadlocked.
	patience   = 5 * time.Second
	maxMessage = 1 << 20
)

// message is a line of JSON: a question or its answer, a release, or a failure. With none of those it is a hint.
type message struct {
	Question uint64
	Status   Status
	Release  bool   // the rank is to return from Finalize
	Failure  string // the error of the rank's Finalize
}

func readMessages(r io.Reader, take func(message)) {
	lines := bufio.NewScanner(r)
	for lines.Buffer(nil, maxMessage); lines.Scan(); {
		if m := (message{}); json.Unmarshal(lines.Bytes(), &m) == nil {
			take(m)
		}
	}
}

// Informant is a rank's end of the socket.
type Informant struct {
	mu  sync.Mutex
	out *json.Encoder
}

// Inform answers the monitor's questions with status, until conn ends. It calls release if the rank's Finalize is part of a deadlock.
func Inform(conn io.ReadWriter, status func() Status, release func()) *Informant {
	i := &Informant{out: json.NewEncoder(conn)}
	go readMessages(conn, func(m message) {
		if m.Release {
			release()
		} else {
			i.send(message{Question: m.Question, Status: status()})
		}
	})
	return i
}

// Hint says that the rank has been blocked for a while.
func (i *Informant) Hint() { i.send(message{}) }

// Fail gives the launcher the error of Finalize, which the program may ignore.
func (i *Informant) Fail(why error) { i.send(message{Failure: why.Error()}) }

func (i *Informant) send(m message) {
	i.mu.Lock()
	defer i.mu.Unlock()
	_ = i.out.Encode(m) // with no launcher left, there is nobody to tell
}

// Watch monitors the ranks at the other ends of conns, until those end. It releases the
// ranks that a fatal finding lists, after found has returned. failed gets what a rank has given to [Informant.Fail].
func Watch(conns []io.ReadWriter, found func(Finding), failed func(rank int, why string)) {
	answers := make([]chan message, len(conns))
	var question uint64 // the monitor asks one at a time
	monitor := NewMonitor(len(conns), func(rank int) Status {
		question++
		if json.NewEncoder(conns[rank]).Encode(message{Question: question}) != nil {
			return Status{}
		}
		for timeout := time.After(patience); ; {
			select {
			case m := <-answers[rank]:
				if m.Question == question {
					return m.Status
				}
			case <-timeout:
				return Status{}
			}
		}
	}, func(finding Finding) {
		found(finding)
		for _, rank := range finding.Finalizing {
			_ = json.NewEncoder(conns[rank]).Encode(message{Release: true}) // a rank that has gone needs no release
		}
	})
	for rank := range answers {
		answers[rank] = make(chan message, 16)
	}
	for rank, conn := range conns {
		go readMessages(conn, func(m message) {
			switch {
			case m.Failure != "":
				failed(rank, m.Failure)
			case m.Question == 0:
				monitor.Hint(rank)
			case len(answers[rank]) < cap(answers[rank]):
				answers[rank] <- m
			}
		})
	}
}
