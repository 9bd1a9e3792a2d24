package sys

import (
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// NewSignalSocket returns the ends of a one-way socket to Signal, neither of which blocks. Unlike a pipe,
// it lets its reader peek, and is readable to poll once its writer has gone.
func NewSignalSocket() (r, w FD, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return NoFD, NoFD, os.NewSyscallError("socketpair", err)
	}
	r, w = FD(ends[0]), FD(ends[1])
	// Or the reader could send descriptors, whose closing can block.
	if err := unix.Shutdown(int(w), unix.SHUT_RD); err != nil {
		CloseAll(r, w)
		return NoFD, NoFD, os.NewSyscallError("shutdown", err)
	}
	return r, w, nil
}

// MaxOpenFiles returns this process's limit on descriptors.
func MaxOpenFiles() int {
	limit := unix.Rlimit{Cur: math.MaxInt32}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // without a figure, the kernel still refuses
	return int(min(limit.Cur, math.MaxInt32))
}
