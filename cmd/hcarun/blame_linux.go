package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/cli"
)

// One rank's death makes others fail, and a small process can be gone before the large one
// whose death it noticed. So the first failure that hcarun sees need not be the cause. But
// the cause had at least begun to exit by then: those that had are the suspects.

// verdict is why a job ended. Without words it ends quietly.
type verdict struct {
	status cli.ExitCode
	words  string
}

func describeEnd(status syscall.WaitStatus) string {
	if !status.Signaled() {
		return fmt.Sprint("exited with status ", status.ExitStatus())
	}
	name := cmp.Or(unix.SignalName(status.Signal()), fmt.Sprint("signal ", int(status.Signal())))
	return "was killed by " + name
}

// failure returns nil unless the rank is known to have failed.
func (r *rank) failure() *verdict {
	blame := func(status cli.ExitCode, format string, args ...any) *verdict {
		return &verdict{status, fmt.Sprintf("rank %d (pid %d) ", r.number, r.pid) + fmt.Sprintf(format, args...)}
	}
	switch code := r.outcome.Code; {
	case r.outcome.Aborted:
		status := cli.ExitCode(code & 0xff)
		if status == 0 && code != 0 {
			status = 1
		}
		return blame(status, "aborted the job with code %d", code)
	case r.outcome.Err != nil:
		return blame(1, "does not speak PMI-1 on $PMI_FD: %v", r.outcome.Err)
	case !r.exited || !r.served:
		return nil
	case child.Status(r.status) != 0:
		return blame(child.Status(r.status), "%s", describeEnd(r.status))
	case r.outcome.Unfinished && r.finalizeError.Load() != nil:
		return blame(1, "exited without finalizing MPI; it called Finalize, and ignored its error: %s", *r.finalizeError.Load())
	case r.outcome.Unfinished:
		return blame(1, "exited without finalizing MPI; it did not call Finalize, or ignored its error")
	case r.deserted:
		return blame(1, "exited while other ranks wait for it; every rank must initialize MPI")
	}
	return nil
}

// innocence is lower for an end that is less like a reaction to another rank's: a
// program that gives up on an error mostly has status 1, and is seldom killed.
func (r *rank) innocence() int {
	switch status := r.failure().status; {
	case status > 128 && !r.outcome.Aborted && status != child.SignalStatus(unix.SIGABRT):
		return 0
	case status != 1 || r.exited && child.Status(r.status) == 0 && !r.outcome.Aborted:
		return 1
	}
	return 2
}

func (j *job) markSuspects() {
	for _, r := range j.ranks {
		if r.suspect = r.exited || r.failure() != nil || r.served && r.outcome.Unfinished; !r.suspect {
			p, _ := child.Inspect(r.pid)
			r.suspect = p.Exiting
		}
	}
}

// acquitRunning comes before ranks are signalled: what ends them then is not their fault.
func (j *job) acquitRunning() {
	for _, r := range j.ranks {
		if r.suspect && !r.exited && r.failure() == nil {
			p, _ := child.Inspect(r.pid)
			r.suspect = p.Exiting
		}
	}
}

// culprit returns the rank that failed first, as far as can be told, or nil.
func (j *job) culprit() *rank {
	suspects := slices.DeleteFunc(slices.Clone(j.ranks), func(r *rank) bool { return !r.suspect || r.failure() == nil })
	if len(suspects) == 0 {
		return nil
	}
	place := j.departures.order(len(j.ranks))
	return slices.MinFunc(suspects, func(a, b *rank) int {
		return cmp.Or(a.innocence()-b.innocence(), place[a.number]-place[b.number])
	})
}

// departures is an epoll instance that is read once. The kernel lists in it the PMI sockets in
// the order in which they ended, however late this process runs; wait would give the order of birth.
type departures int

func newDepartures() (departures, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return departures(fd), os.NewSyscallError("epoll_create1", err)
}

func (d departures) watch(r *rank) error {
	event := unix.EpollEvent{Events: unix.EPOLLRDHUP, Fd: int32(r.number)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(d), unix.EPOLL_CTL_ADD, r.pmiFD, &event))
}

// order returns each rank's place.
func (d departures) order(ranks int) map[int]int {
	events := make([]unix.EpollEvent, ranks)
	n, _ := unix.EpollWait(int(d), events, 0)
	place := map[int]int{}
	for i, event := range events[:max(n, 0)] {
		place[int(event.Fd)] = i - n // before any that is not listed
	}
	return place
}
