//go:build amd64 || arm64

package sys

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/errs"
)

const sysMmap = unix.SYS_MMAP //nolint:unused // the assembly uses it

// nextHandler is the one that leaseHandler goes on to.
var nextHandler uintptr //nolint:unused // the assembly reads it

var installLeaseHandler = sync.OnceValue(func() error {
	const sigIgn, maskSize = 1, 8
	var action struct{ handler, flags, restorer, mask uintptr }
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(leaseSignal), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	if errno == 0 && action.handler <= sigIgn {
		return errs.New(unix.ENOTSUP, "this process ignores SIGURG")
	}
	if errno == 0 {
		nextHandler, action.handler = action.handler, leaseHandlerAddress()
		_, _, errno = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(leaseSignal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
	}
	if errno != 0 {
		return os.NewSyscallError("rt_sigaction", errno)
	}
	return nil
})

func leaseHandlerAddress() uintptr

//go:noescape
func leasedStore64(l *Lease, p *uint64, v uint64) (done bool)

//go:noescape
func leasedStore32(l *Lease, p *uint32, v uint64) (done bool)

//go:noescape
func leasedStore8(l *Lease, p *byte, v uint64) (done bool)

//go:noescape
func leasedAdd(l *Lease, p *uint64, v uint64) (old uint64, done bool)

//go:noescape
func leasedCompareSwap(l *Lease, p *uint64, v, compare uint64) (old uint64, done bool)

// CopyProcessVia is CopyProcess, but the kernel itself reads remote, as the call begins. So
// another process that shares remote can spoil a call that is stopped on its way in.
func CopyProcessVia(pid int, local *[Pieces][]byte, remote *[Pieces]RemotePiece, write bool) error {
	var here [Pieces]unix.Iovec
	total := 0
	for i := range Pieces {
		here[i].Base = unsafe.SliceData(local[i])
		here[i].SetLen(len(local[i]))
		total += len(local[i])
	}
	return copyVectors(pid, here[:], (*[Pieces]unix.RemoteIovec)(unsafe.Pointer(remote))[:], total, write)
}
