package child

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// What happens to the processes that are left, counted from the end of a command or job.
const (
	// TermAfter lets those that are ending anyway finish, and ranks that fail together all say why.
	TermAfter   = 400 * time.Millisecond
	KillAfter   = time.Second
	GiveUpAfter = 10 * time.Second
	LookEvery   = 20 * time.Millisecond
)

// Leftovers lists the processes that a command has left running.
type Leftovers func() []Process

// Await gives them until TermAfter to end by themselves, and returns those that have not.
func (list Leftovers) Await() []Process { return list.await(TermAfter, 0) }

// End follows Await. It terminates and then kills them, and returns any that survive.
func (list Leftovers) End() []Process {
	left := list()
	if len(left) == 0 {
		return nil
	}
	SignalAll(left, unix.SIGTERM)
	SignalAll(left, unix.SIGCONT) // a stopped process cannot handle the first
	if len(list.await(KillAfter-TermAfter, 0)) == 0 {
		return nil
	}
	return list.await(GiveUpAfter-KillAfter, unix.SIGKILL)
}

// await sends s, which may be 0, again and again, since they may still be forking.
func (list Leftovers) await(limit time.Duration, s unix.Signal) []Process {
	for end := time.Now().Add(limit); ; time.Sleep(LookEvery) {
		left := list()
		if !slices.ContainsFunc(left, Process.inReach) || time.Now().After(end) {
			return left
		}
		SignalAll(left, s)
	}
}

// inReach is false for another user's process, as sudo starts.
func (p Process) inReach() bool { return !errors.Is(unix.Kill(p.PID, 0), unix.EPERM) }
