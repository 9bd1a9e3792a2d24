package sys

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// limit is a resource limit as a shell's ulimit shows it.
type limit struct {
	resource int
	flag     string
	unit     string
	size     uint64 // of the unit
}

var (
	descriptorLimit = limit{unix.RLIMIT_NOFILE, "-n", "open files", 1}
	fileSizeLimit   = limit{unix.RLIMIT_FSIZE, "-f", "KiB for a file, which shared memory is too", 1 << 10}
	addressLimit    = limit{unix.RLIMIT_AS, "-v", "KiB of address space", 1 << 10}
)

// runtimeReserve is the address space that mappings leave free under a limit. Go's runtime crashes if its heap cannot grow.
const runtimeReserve = 128 << 20

// value reports false if there is no limit.
func (l limit) value() (uint64, bool) {
	var r unix.Rlimit
	if unix.Getrlimit(l.resource, &r) != nil || r.Cur == unix.RLIM_INFINITY {
		return 0, false
	}
	if l == descriptorLimit && r.Cur == r.Max-1 {
		return r.Max, true // Go's runtime has set it to that
	}
	return r.Cur, true
}

// blame names the process as well as the limit, since the daemon's refusals reach its clients. need is 0 if it is unknown.
func (l limit) blame(err error, need uint64) error {
	value, limited := l.value()
	if !limited {
		return err
	}
	remedy := "raise it"
	if need > 0 {
		remedy = fmt.Sprintf("raise it to %d or more", (need+l.size-1)/l.size)
	}
	program, _ := os.Executable()
	return fmt.Errorf("%w: the limit (ulimit %s) of %s, pid %d, is %d %s; %s", err, l.flag, filepath.Base(program), os.Getpid(), value/l.size, l.unit, remedy)
}

// NameLimit adds the cause and the remedy to an error that a system call of this process got
// because of "ulimit -n" or "ulimit -f". It returns any other error as it is, as well as one that names its limit already.
func NameLimit(err error) error {
	if err == nil || strings.Contains(err.Error(), "ulimit") {
		return err
	}
	// An errno that is wrapped in any other way may be the daemon's, or an injected fault.
	cause := err
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		cause = call.Err
	} else if call, ok := errors.AsType[*os.PathError](err); ok {
		cause = call.Err
	}
	switch errno, _ := cause.(unix.Errno); errno { //nolint:errorlint // see above
	case unix.EMFILE:
		return descriptorLimit.blame(err, 0)
	case unix.EFBIG:
		return fileSizeLimit.blame(err, 0)
	}
	return err
}

// CheckFileSize fails with EFBIG if "ulimit -f" forbids a file of this size. Go ignores the
// SIGXFSZ that comes of writing one, but that signal kills the other programs that it starts.
func CheckFileSize(size uint64) error {
	if most, limited := fileSizeLimit.value(); limited && most < size {
		return fileSizeLimit.blame(unix.EFBIG, size)
	}
	return nil
}

// checkAddressSpace refuses a mapping that "ulimit -v" has no room for.
func checkAddressSpace(length uint64) error {
	most, limited := addressLimit.value()
	if !limited {
		return nil
	}
	var pages uint64
	statm, _ := os.ReadFile("/proc/self/statm") // without it, the kernel judges
	_, _ = fmt.Sscan(string(statm), &pages)
	if need := pages*uint64(os.Getpagesize()) + length + runtimeReserve; need > most {
		return addressLimit.blame(os.NewSyscallError("mmap", unix.ENOMEM), need)
	}
	return nil
}

// ErrDescriptors means that the kernel has dropped descriptors that were passed to this process. It matches EMFILE.
var ErrDescriptors error = droppedDescriptors{}

type droppedDescriptors struct{}

func (droppedDescriptors) Error() string { return descriptorLimit.blame(unix.EMFILE, 0).Error() }
func (droppedDescriptors) Unwrap() error { return unix.EMFILE }
