//go:build amd64 || arm64

package sys

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/errs"
)

const sysMmap = unix.SYS_MMAP //nolint:unused // the assembly uses it

// nextHandler is the one that leaseHandler goes on to.
var nextHandler uintptr

var installLeaseHandler = sync.OnceValue(func() error {
	const sigIgn = 1
	for _, signal := range leaseSignals {
		var action sigaction
		caught := changeAction(signal, nil, &action) && action.handler > sigIgn
		// Go has one handler for all signals. A second one is some C library's, and is left alone.
		if !caught || nextHandler != 0 && action.handler != nextHandler {
			continue
		}
		nextHandler, action.handler = action.handler, leaseHandlerAddress()
		if !changeAction(signal, &action, nil) {
			return errs.New(unix.ENOTSUP, "this process may not set a handler for %s", unix.SignalName(signal))
		}
	}
	if nextHandler == 0 {
		return errs.New(unix.ENOTSUP, "this process catches neither SIGURG nor SIGPROF")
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
