package sys

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/userfaultfd.h. The ioctls have the same numbers on amd64 and arm64.
const (
	uffdUserModeOnly = 1
	uffdAPIVersion   = 0xaa

	uffdAPI          = 0xc018aa3f
	uffdRegister     = 0xc020aa00
	uffdUnregister   = 0x8010aa01
	uffdWriteProtect = 0xc018aa06

	uffdFeatureRemap   = 1 << 2
	uffdFeatureRemove  = 1 << 3
	uffdFeatureUnmap   = 1 << 6
	uffdFeatureWPAsync = 1 << 15
	uffdModeWP         = 1 << 1

	uffdEventRemap  = 0x14
	uffdEventRemove = 0x15
	uffdEventUnmap  = 0x16
)

func (fd FD) ioctl(request uintptr, words ...uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&words[0]))); errno != 0 {
		return errno
	}
	return nil
}

// NewUserfaultfd returns one that reports changes to this process's mappings. It needs Linux 5.11, and Docker denies it.
func NewUserfaultfd() (FD, error) {
	const events = uffdFeatureRemap | uffdFeatureRemove | uffdFeatureUnmap
	var err error
	// With asynchronous write protection, from Linux 6.7, mappings of files can be watched too.
	for _, features := range []uint64{events | uffdFeatureWPAsync, events} {
		raw, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK|uffdUserModeOnly, 0, 0)
		if errno != 0 {
			return NoFD, os.NewSyscallError("userfaultfd", errno)
		}
		if err = FD(raw).ioctl(uffdAPI, uffdAPIVersion, features, 0); err == nil {
			return FD(raw), nil
		}
		FD(raw).Close()
	}
	return NoFD, os.NewSyscallError("userfaultfd", err)
}

func (fd FD) name() string {
	name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", int(fd)))
	return name
}

// IsUserfaultfd reports whether fd is one.
func (fd FD) IsUserfaultfd() bool { return fd.name() == "anon_inode:[userfaultfd]" }

// WatchRange has a userfaultfd report changes to whole pages of its process. It asks for write protection
// and protects nothing, so no fault ever waits for it.
func (fd FD) WatchRange(addr, length uint64) error {
	return os.NewSyscallError("userfaultfd", fd.ioctl(uffdRegister, addr, length, uffdModeWP, 0))
}

// UnwatchRange undoes WatchRange.
func (fd FD) UnwatchRange(addr, length uint64) error { return fd.ioctl(uffdUnregister, addr, length) }

// MappingsAreChanging reports whether a call that a userfaultfd reports has begun and has not returned.
// Linux refuses to write-protect during one, before it looks at the arguments.
func (fd FD) MappingsAreChanging() bool {
	return errors.Is(fd.ioctl(uffdWriteProtect, 0, 0, 0), unix.EAGAIN)
}

// NextMappingChange reads one report from a userfaultfd, without waiting. If there is none, its Kind is Unchanged.
func (fd FD) NextMappingChange() (MappingChange, error) {
	// Whoever shares the descriptor could make a read block, and then Linux has poll report an error.
	ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if _, err := retry(func() (int, error) { return unix.Poll(ready, 0) }); err != nil || ready[0].Revents&unix.POLLERR != 0 {
		return MappingChange{}, errors.New("its userfaultfd is not set up, or blocks")
	}
	var message [32]byte
	if fd.Read(message[:]) != len(message) {
		return MappingChange{}, nil
	}
	word := func(i int) uint64 { return binary.NativeEndian.Uint64(message[8*i:]) }
	switch message[0] {
	case uffdEventUnmap:
		return MappingChange{Kind: Unmapped, Start: word(1), End: word(2)}, nil
	case uffdEventRemove:
		return MappingChange{Kind: Discarded, Start: word(1), End: word(2)}, nil
	case uffdEventRemap:
		return MappingChange{Kind: Moved, Start: word(1), End: word(1) + word(3), To: word(2)}, nil
	}
	return MappingChange{}, fmt.Errorf("its userfaultfd reports event %#x, which was not asked for", message[0])
}

// MapAgain returns a second mapping of the pages under b, or nil unless they lie in one shared mapping.
// The result starts at b's first page, and is for Unmap.
func MapAgain(b []byte) []byte {
	page := uintptr(os.Getpagesize())
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(b))) % page
	start, length := unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), -int(offset)), (offset+uintptr(len(b))+page-1)&^(page-1)
	again, err := unix.MremapPtr(start, 0, nil, length, unix.MREMAP_MAYMOVE) // an old size of 0 duplicates, and only what is shared
	if err != nil {
		return nil
	}
	// That went by the first page alone. Growing in place is EFAULT if the range has several mappings.
	_, err = unix.MremapPtr(start, length, nil, length+page, 0)
	if err == nil {
		_, _ = unix.MremapPtr(start, length+page, nil, length, 0)
	} else if !errors.Is(err, unix.ENOMEM) {
		_ = unix.MunmapPtr(again, length)
		return nil
	}
	return unsafe.Slice((*byte)(again), length)
}
