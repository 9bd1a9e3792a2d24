package sys

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported returns nil on a system that softhca runs on.
func Supported() error { return nil }

// retry repeats call for as long as a signal interrupts it.
func retry[T any](call func() (T, error)) (T, error) {
	for {
		if v, err := call(); !errors.Is(err, unix.EINTR) {
			return v, err
		}
	}
}

func retryErr(call func() error) error {
	_, err := retry(func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// Close closes the descriptor. Linux releases it even when close fails.
func (fd FD) Close() {
	if fd >= 0 {
		_ = unix.Close(int(fd))
	}
}

// NewBell returns an eventfd to Signal. Its listener watches for edges and never
// reads it, so a client that shares it cannot make the listener block.
func NewBell() (FD, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return FD(fd), os.NewSyscallError("eventfd", err)
}

// NewPipe returns the ends of a pipe that never blocks. Unlike an eventfd, each
// end has its own flags, so the reader cannot make a writer block.
func NewPipe() (r, w FD, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return NoFD, NoFD, os.NewSyscallError("pipe2", err)
	}
	return FD(ends[0]), FD(ends[1]), nil
}

// EnlargePipe makes a pipe hold at least size bytes.
func (fd FD) EnlargePipe(size int) error {
	if size <= os.Getpagesize() {
		return nil
	}
	current, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	if err == nil && current < size {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size)
	}
	return err
}

// Signal writes one word to a bell or pipe. A failure means that the listener is
// gone or has plenty to wake it already.
func (fd FD) Signal(word uint64) {
	var b [8]byte
	binary.NativeEndian.PutUint64(b[:], word)
	_, _ = syscall.Write(int(fd), b[:])
}

// Read takes what a pipe holds, without waiting, and returns its length.
func (fd FD) Read(b []byte) int {
	n, _ := syscall.Read(int(fd), b)
	return max(n, 0)
}

// InfoSignal asks a process to say what it is doing.
var InfoSignal os.Signal = unix.SIGUSR1

// Inherit takes over a descriptor from the parent. It is closed on exec from then on, and a reader holds no thread.
func (fd FD) Inherit(name string) *os.File {
	unix.CloseOnExec(int(fd))
	_ = unix.SetNonblock(int(fd), true) // a bad descriptor fails at its first use
	return os.NewFile(uintptr(fd), name)
}

// TryLock takes an exclusive lock on f, which lasts until f is closed. It reports
// false if someone else holds it.
func TryLock(f *os.File) (bool, error) {
	err := retryErr(func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// AwaitLock waits for an exclusive lock on a file or directory, and returns what releases it.
func AwaitLock(path string) (release func(), err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := retryErr(func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX) }); err != nil {
		return nil, errors.Join(os.NewSyscallError("flock", err), f.Close())
	}
	return func() { _ = f.Close() }, nil
}

// Owner returns the user who owns a file.
func Owner(info os.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// OwnNamespaces returns those of this process.
func OwnNamespaces() Namespaces {
	inode := func(path string) uint64 {
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil {
			return 0
		}
		return st.Ino
	}
	return Namespaces{PID: inode("/proc/self/ns/pid"), User: inode("/proc/self/ns/user")}
}

// Yield offers the processor to another thread.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// ChangeCore moves the calling thread to another of the cores that it may use, if it has one.
func ChangeCore() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	var core uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	if others.Clear(int(core)); others.Count() > 0 && unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // it was allowed a moment ago
	}
}
