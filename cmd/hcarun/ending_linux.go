package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
)

const (
	// releaseGrace puts off the signals, for ranks that a deadlock has released from Finalize to print their own errors.
	releaseGrace = 3 * time.Second
	// lastOutputWait is how long a job that was told to stop waits for a reader of its output.
	lastOutputWait = time.Second
)

// ending is the progress in getting rid of a job's processes.
type ending struct {
	since      time.Time
	tick       <-chan time.Time
	looked     time.Time
	terminated bool
	killing    bool // at once
	survivors  []child.Process
	released   []*rank   // from Finalize
	graceEnds  time.Time // for those
}

func (e *ending) begun() bool { return e.tick != nil }

// end begins the end of the job. Only the first reason counts.
func (j *job) end(why *verdict) {
	if !j.ending.begun() {
		j.verdict, j.ending.since, j.ending.tick = why, time.Now(), time.Tick(child.LookEvery)
	}
}

func (j *job) kill(cause syscall.Signal) {
	j.end(&verdict{status: child.SignalStatus(cause)})
	j.ending.killing = true
}

// over takes the ending's next step, and reports whether it is complete.
func (j *job) over() bool {
	e := &j.ending
	if !e.begun() {
		return false
	}
	children, ranks := child.Reap(j.noteExit), slices.ContainsFunc(j.ranks, (*rank).running)
	if !children || time.Since(e.looked) < child.LookEvery/2 {
		return !children && !ranks
	}
	left := child.Survey().Below(os.Getpid(), child.Process.IsSharedDaemon)
	e.looked = time.Now()
	switch age := e.looked.Sub(e.since); {
	case e.looked.Before(e.graceEnds) && !e.killing && slices.ContainsFunc(e.released, (*rank).running):
		e.since = e.looked
	case age > child.GiveUpAfter && e.terminated:
		e.survivors = left
		return true
	case age > child.KillAfter || e.killing:
		j.signalLeft(left, unix.SIGKILL)
	case age > child.TermAfter && !e.terminated:
		j.signalLeft(left, unix.SIGTERM)
	}
	return len(left) == 0 && !ranks
}

func (j *job) signalLeft(left []child.Process, s syscall.Signal) {
	if !j.ending.terminated {
		j.acquitRunning()
	}
	j.ending.terminated = true
	child.SignalAll(left, s)
}

// conclude returns why the job ended.
func (j *job) conclude() verdict {
	for _, r := range j.ending.released {
		// The deadlock may only follow from this rank's own failure, whose status then says more.
		if r.exited && r.status.Exited() && r.status.ExitStatus() > 1 {
			return verdict{child.Status(r.status), j.verdict.words}
		}
	}
	if j.verdict != nil {
		return *j.verdict
	}
	r := j.culprit()
	if r == nil {
		return verdict{}
	}
	v := *r.failure()
	if r.status.Signaled() && j.passed[r.status.Signal()] {
		v.words = "" // the user knows
	}
	return v
}

// finish stops the daemon, forwards the last output, and says why the job ended.
func (j *job) finish() error {
	v := j.conclude()
	done := make(chan verdict, 1)
	go func(v verdict) {
		var troubles []string
		if j.strict && j.host != nil {
			if err := j.log.Verdict(j.host, v == verdict{}); err != nil {
				v = verdict{1, err.Error()}
			}
		}
		if j.host != nil {
			if err := j.host.Close(); err != nil {
				troubles = append(troubles, err.Error())
			}
		}
		for _, p := range j.ending.survivors {
			troubles = append(troubles, fmt.Sprintf("process %d cannot be killed, and is left behind", p.PID))
		}
		if j.output.drain(); v == (verdict{}) {
			v = *cmp.Or(j.output.failure(), &v)
		}
		for _, words := range append(troubles, v.words) {
			j.output.say(words)
		}
		done <- v
	}(v)

	// A reader that has stopped reading must not keep hcarun from being ended.
	var limit <-chan time.Time
	for {
		if limit == nil && (j.ending.killing || j.passed[unix.SIGINT] || j.passed[unix.SIGTERM] || j.passed[unix.SIGHUP] || j.passed[unix.SIGQUIT]) {
			limit = time.After(lastOutputWait)
		}
		select {
		case v := <-done:
			return v.status
		case o, alive := <-j.orders:
			j.obey(o, alive)
		case <-limit:
			return cmp.Or(v.status, 1)
		}
	}
}
