//go:build amd64 || arm64

package sys

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Package os/signal does not tell who sent a signal. So a few instructions in front of
// the runtime's handler store each signal's si_code here, and then jump to that handler.
var (
	signalCodes    [65]int32
	runtimeHandler uintptr //nolint:unused // noteCode reads it
)

// noteCode is that handler. Only the kernel calls it.
func noteCode() //nolint:unused // addressOfNoteCode names it

func addressOfNoteCode() uintptr

// sigaction is the kernel's.
type sigaction struct{ handler, flags, restorer, mask uintptr }

func changeAction(s syscall.Signal, to, from *sigaction) bool {
	const maskSize = 8
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(to)), uintptr(unsafe.Pointer(from)), maskSize, 0, 0)
	return errno == 0
}

// WatchSender makes SentByKernel work for a signal. It follows signal.Notify, and is not safe for concurrent use.
func WatchSender(s syscall.Signal) {
	const ignore = 1 // SIG_IGN, which follows SIG_DFL
	var action sigaction
	if !changeAction(s, nil, &action) || action.handler <= ignore || action.handler == addressOfNoteCode() {
		return
	}
	runtimeHandler, action.handler = action.handler, addressOfNoteCode() // the runtime has one for all signals
	changeAction(s, &action, nil)
}

// SentByKernel reports whether the latest s came from the kernel, as a terminal's do, and not from a process.
func SentByKernel(s syscall.Signal) bool {
	const fromKernel = 0x80 // SI_KERNEL
	return atomic.LoadInt32(&signalCodes[s]) == fromKernel
}
