package sys

import (
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// NewMemoryFile returns a memfd that can grow but never shrink, so that no
// holder can make another's mapping fault.
func NewMemoryFile(name string, size uint64) (FD, error) {
	raw, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return NoFD, os.NewSyscallError("memfd_create", err)
	}
	fd := FD(raw)
	if err = fd.Grow(size); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		fd.Close()
		return NoFD, err
	}
	return fd, nil
}

// Grow extends a memory file with a hole, which costs nothing until it is touched.
func (fd FD) Grow(size uint64) error {
	err := os.NewSyscallError("ftruncate", retryErr(func() error { return unix.Ftruncate(int(fd), int64(size)) }))
	if errors.Is(err, unix.EFBIG) {
		return fileSizeLimit.blame(err, size)
	}
	return err
}

// Size returns the length of a file.
func (fd FD) Size() (uint64, error) {
	var st unix.Stat_t
	err := unix.Fstat(int(fd), &st)
	return uint64(st.Size), os.NewSyscallError("fstat", err)
}

// Discard frees a range of a memory file, which then reads as zeros in every mapping.
func (fd FD) Discard(offset, length uint64) error {
	return os.NewSyscallError("fallocate", retryErr(func() error {
		return unix.Fallocate(int(fd), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(length))
	}))
}

// Map maps part of a memory file, shared and writable. The offset is a multiple of the page size.
func (fd FD) Map(offset, length uint64) ([]byte, error) {
	if err := checkAddressSpace(length); err != nil {
		return nil, err
	}
	// unix.Mmap takes a lock that a program's unix.Munmap holds while it waits for a daemon in the same process.
	start, err := unix.MmapPtr(int(fd), int64(offset), nil, uintptr(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return unsafe.Slice((*byte)(start), length), nil
}

// Unmap undoes Map.
func Unmap(b []byte) { _ = unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(b)), uintptr(len(b))) }

// Lock keeps a mapping resident, and reports whether the system allowed it.
func Lock(b []byte) bool { return unix.Mlock(b) == nil }

// Populate faults in the pages under b. It fails with EFAULT if one is not
// mapped, or not writable when that is asked for.
func Populate(b []byte, writable bool) error {
	page := uintptr(os.Getpagesize())
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	start, end := start&^(page-1), start+uintptr(len(b))
	switch {
	case len(b) == 0:
		return nil
	case adviceWorks():
		if advisePopulate(start, end, writable) != nil {
			return unix.EFAULT
		}
		return nil
	}
	for ; start < end; start += page {
		if !touch(start, writable) {
			return unix.EFAULT
		}
	}
	return nil
}

func advisePopulate(start, end uintptr, writable bool) error {
	advice := uintptr(unix.MADV_POPULATE_READ)
	if writable {
		advice = unix.MADV_POPULATE_WRITE
	}
	return retryErr(func() error {
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, start, end-start, advice); errno != 0 {
			return errno
		}
		return nil
	})
}

// Linux before 5.14 refuses the advice for any memory, and qemu-user accepts it for any.
var adviceWorks = sync.OnceValue(func() bool {
	b, err := unix.Mmap(-1, 0, 1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(b) }()
	start := uintptr(unsafe.Pointer(&b[0]))
	return advisePopulate(start, start+1, false) == nil && advisePopulate(start, start+1, true) != nil
})

// touch has the kernel read the word at addr, or atomically add 0 to it, and wake nobody who minds.
func touch(addr uintptr, writable bool) bool {
	const private, compareRequeue, wakeOp, addZero = 128, 4, 5, 1 << 28
	op, operand := uintptr(compareRequeue), uintptr(0)
	if writable {
		op, operand = wakeOp, addZero
	}
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, addr, op|private, 0, 0, addr, operand)
	return errno != unix.EFAULT
}

// MapAtRandom maps one private page at an address that no other program is
// likely to use, and returns that address.
func MapAtRandom() (uint64, error) {
	// 4 GiB to 132 GiB lies below Go's heap, and exists with 39-bit addresses too.
	size := uintptr(os.Getpagesize())
	hint := (1<<32 + uintptr(rand.Uint64N(1<<37))) &^ (size - 1)
	addr, _, errno := unix.Syscall6(unix.SYS_MMAP, hint, size, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, ^uintptr(0), 0)
	if errno != 0 {
		return 0, os.NewSyscallError("mmap", errno)
	}
	return uint64(addr), nil
}

// TotalMemory returns the size of the machine's RAM and swap.
func TotalMemory() uint64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1<<64 - 1
	}
	return (uint64(info.Totalram) + uint64(info.Totalswap)) * uint64(info.Unit) //nolint:unconvert // narrower on 32-bit systems
}
