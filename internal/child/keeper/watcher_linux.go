package keeper

import (
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
)

// A rank under an MPI launcher must be the launcher's own child, so it has no keeper. The daemon that
// such ranks share has a watcher instead, which knows their descendants by a mark in the environment.

const watcherName = "softhca-watcher"

// StartWatcher starts a child that outlives this process, and then finds args in AwaitWatched.
func StartWatcher(args ...string) error {
	var ends [2]int
	if err := unix.Pipe(ends[:]); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	defer unix.Close(ends[0])
	unix.CloseOnExec(ends[1]) // it stays open for as long as this process lives
	_, err := again(&unix.SysProcAttr{Setsid: true}, append([]string{watcherName, strconv.Itoa(os.Getpid()), strconv.Itoa(ends[0])}, args...)...)
	if err != nil {
		_ = unix.Close(ends[1])
	}
	return err
}

// AwaitWatched returns nil at once unless this process is a watcher. A watcher gets its arguments when its parent has ended.
func AwaitWatched() []string {
	if len(os.Args) < 3 || os.Args[0] != watcherName {
		return nil
	}
	child.CatchSignals() // it ends by itself
	rename(watcherName)
	_, _ = io.Copy(io.Discard, inherited(os.Args[2]))
	awaitDeath(number(os.Args[1]))
	return os.Args[3:]
}

// EndMarked ends the processes that were started with mark, as NAME=value, in their environment, and all below them.
func EndMarked(mark string) {
	spared := func(p child.Process) bool { return p.IsSharedDaemon() || p.PID == os.Getpid() }
	known := map[int]bool{} // so that a child without the mark is not lost when its parent ends
	endAll(func() (left []child.Process) {
		family, found := child.Survey(), map[int]bool{}
		for _, children := range family {
			for _, root := range children {
				if !known[root.PID] && !root.StartedWith(mark) || spared(root) {
					continue
				}
				for _, p := range append(family.Below(root.PID, spared), root) {
					if !found[p.PID] && !p.Zombie {
						found[p.PID], left = true, append(left, p)
					}
				}
			}
		}
		known = found
		return left
	})
}
