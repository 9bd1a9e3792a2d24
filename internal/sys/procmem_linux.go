package sys

import (
	"errors"
	"os"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/errs"
)

func openMem() (FD, error) {
	const path = "/proc/self/mem"
	fd, err := retry(func() (int, error) { return unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0) })
	if err != nil {
		return NoFD, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return FD(fd), nil
}

func isDumpable() bool {
	dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	return err != nil || dumpable == 1
}

var (
	startedDumpable = isDumpable()
	openingMem      sync.Mutex
)

// ErrExecuteOnly is why a process may not open its own memory.
var ErrExecuteOnly = errs.New(unix.EACCES, "the program's file is execute-only or set-user-ID, so its process is not dumpable, "+
	"and Linux lets no other process of its user reach its memory; make it an ordinary, readable file")

// OpenOwnMemory opens this process's /proc/self/mem. The descriptor stays bound to this address space, whoever holds it.
//
// That file is root's while a process is not dumpable, as after setuid, so such a process is made dumpable for the moment.
// One that started so, because its user may not read its program, keeps its secret.
func OpenOwnMemory() (FD, error) {
	fd, err := openMemAsDumpable()
	if err != nil {
		return NoFD, err
	}
	if err := fd.CopyAt([]byte{0}, uint64(uintptr(unsafe.Pointer(&probe[0]))), true); err != nil {
		fd.Close()
		return NoFD, &os.PathError{Op: "write", Path: "/proc/self/mem", Err: err}
	}
	return fd, nil
}

// probe is a byte that stays at its address.
var probe [1]byte

func openMemAsDumpable() (FD, error) {
	openingMem.Lock()
	defer openingMem.Unlock()
	fd, err := openMem()
	if !errors.Is(err, unix.EACCES) || isDumpable() {
		return fd, err
	}
	if !startedDumpable {
		return NoFD, ErrExecuteOnly
	}
	if unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) != nil {
		return NoFD, err
	}
	defer func() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }() // the same call has just succeeded
	return openMem()
}

// IsProcessMemory reports whether fd is a /proc/PID/mem: a regular file of procfs
// with mode 0600 whose offsets are unsigned, which few but that one have.
func (fd FD) IsProcessMemory() bool {
	if fd.looksLikeMem() {
		return true
	}
	// gVisor's shows none of that, so there it must do to have the name, on the same file system as this process's own.
	own, err := openMem()
	if err != nil {
		return false
	}
	defer own.Close()
	var ours, theirs unix.Stat_t
	return !own.looksLikeMem() && unix.Fstat(int(own), &ours) == nil && unix.Fstat(int(fd), &theirs) == nil &&
		theirs.Dev == ours.Dev && theirs.Mode == ours.Mode && strings.HasSuffix(fd.name(), "/mem")
}

func (fd FD) looksLikeMem() bool {
	var fs unix.Statfs_t
	var st unix.Stat_t
	if unix.Fstatfs(int(fd), &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC ||
		unix.Fstat(int(fd), &st) != nil || st.Mode != unix.S_IFREG|0o600 {
		return false
	}
	_, err := unix.Seek(int(fd), -1<<62, 0)
	return err == nil
}
