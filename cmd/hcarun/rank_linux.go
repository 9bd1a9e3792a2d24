package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/stall"
	"github.com/softhca/softhca/internal/sys"
)

// rank is one process of the job.
type rank struct {
	number, pid  int
	pmi, monitor *os.File // our ends
	pmiFD        int

	// A rank is judged only once it has both exited and been served, since an abort may still be unread.
	exited, served bool
	status         syscall.WaitStatus
	outcome        pmi.Outcome
	// deserted says that it exited while the others need it in a barrier.
	deserted bool
	// suspect says that it was on its way out when the first failure was noticed.
	suspect bool

	finalizeError atomic.Pointer[string] // as the rank has told its monitor
}

// errCannotRun marks a failure for which shells have a status.
var errCannotRun = errors.New("cannot run")

// startRank starts the next rank.
func (j *job) startRank(path string, args []string, stdin *os.File) error {
	r := &rank{number: len(j.ranks)}
	var ours, theirs [4]*os.File
	for i, connect := range []func() (_, _ *os.File, _ error){os.Pipe, os.Pipe, socketPair, socketPair} {
		var err error
		if ours[i], theirs[i], err = connect(); err != nil {
			return fmt.Errorf("cannot start rank %d: %w", r.number, err)
		}
		defer theirs[i].Close()
	}
	r.pmi, r.pmiFD, r.monitor = ours[2], int(ours[2].Fd()), ours[3]
	if err := j.departures.watch(r); err != nil {
		return err
	}

	files, numbers := descriptors([3]*os.File{stdin, theirs[0], theirs[1]}, theirs[2], theirs[3])
	j.describePlace(r.number)
	j.variables[pmi.RankVariable] = r.number
	j.variables[pmi.FDVariable], j.variables[stall.Variable] = numbers[0], numbers[1]
	var err error
	r.pid, err = syscall.ForkExec(path, args, &syscall.ProcAttr{
		Files: files, Env: environment(j.variables),
		Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}, // in case both of hcarun's processes are killed
	})
	if err != nil {
		return fmt.Errorf("%w %s as rank %d: %w", errCannotRun, path, r.number, sys.NameLimit(err))
	}

	j.ranks = append(j.ranks, r)
	j.output.addRank(r.number, ours[0], ours[1])
	go func() { j.served <- service{r, j.server.Serve(r.number, r.pmi)} }()
	return nil
}

// socketPair returns a socket for Go's poller, and a blocking one, as C programs expect.
func socketPair() (ours, theirs *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(ends[0], true)
	}
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(ends[0]), "rank"), os.NewFile(uintptr(ends[1]), "launcher"), nil
}

// descriptors returns a child's table, and the numbers of the extra files in it. They avoid
// those that this process inherited, which the child inherits in turn.
func descriptors(standard [3]*os.File, extra ...*os.File) (table []uintptr, numbers []int) {
	inherited := func(fd int) bool {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		return err == nil && flags&unix.FD_CLOEXEC == 0
	}
	table = []uintptr{standard[0].Fd(), standard[1].Fd(), standard[2].Fd()}
	for _, f := range extra {
		for inherited(len(table)) {
			table = append(table, uintptr(len(table)))
		}
		numbers, table = append(numbers, len(table)), append(table, f.Fd())
	}
	return table, numbers
}

// environment returns this process's, with some variables set or, for nil, removed.
func environment(changes map[string]any) []string {
	all := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, changed := changes[name]
		return changed
	})
	for name, value := range changes {
		if value != nil {
			all = append(all, fmt.Sprintf("%s=%v", name, value))
		}
	}
	return all
}
