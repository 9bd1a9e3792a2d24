package sys

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/io_uring.h.
const (
	uringEntriesOffset  = 0x10000000
	uringRegisterTable  = 15
	uringUpdateTable    = 16
	uringSparseTable    = 1
	uringReadFixed      = 4
	uringWriteFixed     = 5
	uringWaitWithLimit  = 1 | 8 // IORING_ENTER_GETEVENTS and IORING_ENTER_EXT_ARG
	uringCompletionSize = 16
)

type uringParams struct {
	submissions, completions uint32
	_                        [8]uint32
	sq                       struct {
		head, tail uint32
		_          [8]uint32
	}
	cq struct {
		head, tail uint32
		_          [3]uint32
		entries    uint32
		_          [4]uint32
	}
}

type uringSubmission struct {
	opcode       uint8
	fd           int32
	offset, addr uint64
	length       uint32
	_            [3]uint32
	slot         uint16
	_            [11]uint16
}

// PinRing reaches pages that another process has pinned, even after it has unmapped them. It is an io_uring whose
// registered buffers that process fills with PinPages. Its copies pass through a file, and are slow.
type PinRing struct {
	fd, file       FD
	params         uringParams
	rings, entries []byte
	broken         error
}

func newUring(params *uringParams) (FD, error) {
	raw, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(params)), 0)
	if errno != 0 {
		return NoFD, os.NewSyscallError("io_uring_setup", errno)
	}
	return FD(raw), nil
}

// NewPinTable returns an io_uring with PinSlots empty slots for PinPages. It needs Linux 5.19, and Docker denies it.
func NewPinTable() (FD, error) {
	fd, err := newUring(new(uringParams))
	if err != nil {
		return NoFD, err
	}
	table := struct {
		count, flags uint32
		_            [3]uint64
	}{count: PinSlots, flags: uringSparseTable}
	if err := fd.uringRegister(uringRegisterTable, unsafe.Pointer(&table), unsafe.Sizeof(table)); err != nil {
		fd.Close()
		return NoFD, err
	}
	return fd, nil
}

// OpenPinRing opens what NewPinTable has returned in another process. Linux lets no socket carry an io_uring.
// That process can change the requests that this one submits, so it must be one that could debug this one: of the same
// user, which the caller checks, and not in a container of its own.
func OpenPinRing(pid int, table FD) (*PinRing, error) {
	r := &PinRing{fd: NoFD, file: NoFD}
	if err := r.open(pid, table); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *PinRing) open(pid int, table FD) error {
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	if ours, _ := os.Readlink("/proc/self/ns/pid"); err != nil || ours != theirs {
		return errors.New("the process is in another PID namespace")
	}
	twin, err := newUring(&r.params) // its layout is the same, and comes from the kernel and not from that process
	if err != nil {
		return err
	}
	twin.Close()
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer FD(process).Close()
	raw, err := unix.PidfdGetfd(process, int(table), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_getfd", err)
	}
	r.fd = FD(raw)
	if r.fd.name() != "anon_inode:[io_uring]" {
		return errors.New("the descriptor is not an io_uring")
	}
	if r.rings, err = r.fd.Map(0, uint64(r.params.cq.entries+r.params.completions*uringCompletionSize)); err != nil {
		return err
	}
	if r.entries, err = r.fd.Map(uringEntriesOffset, uint64(unsafe.Sizeof(uringSubmission{}))); err != nil {
		return err
	}
	r.file, err = NewMemoryFile("softhca-pinned", 0)
	return err
}

// Close releases the ring.
func (r *PinRing) Close() {
	Unmap(r.rings)
	Unmap(r.entries)
	CloseAll(r.fd, r.file)
}

func (fd FD) uringRegister(op uintptr, argument unsafe.Pointer, size uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(fd), op, uintptr(argument), size, 0, 0); errno != 0 {
		return os.NewSyscallError("io_uring_register", errno)
	}
	return nil
}

// PinPages has a slot of a pin table hold the pages under b, in place of any that it held. b may be nil. The pages must be
// writable, come to at most 1 GiB, and fit this user's "ulimit -l".
func (fd FD) PinPages(slot uint32, b []byte) error {
	buffer := unix.Iovec{Base: unsafe.SliceData(b)}
	buffer.SetLen(len(b))
	update := struct {
		slot, _  uint32
		buffers  *unix.Iovec
		_        uint64
		count, _ uint32
	}{slot: slot, buffers: &buffer, count: 1}
	return fd.uringRegister(uringUpdateTable, unsafe.Pointer(&update), unsafe.Sizeof(update))
}

// Copy moves b to or from the pages in a slot. addr is the address that they had when they were pinned.
func (r *PinRing) Copy(slot uint32, addr uint64, b []byte, write bool) error {
	if len(b) == 0 {
		return nil
	}
	request := uringSubmission{opcode: uringWriteFixed, fd: int32(r.file), addr: addr, length: uint32(len(b)), slot: uint16(slot)}
	if write {
		request.opcode = uringReadFixed
		if err := r.file.CopyAt(b, 0, true); err != nil {
			return err
		}
		return r.run(&request)
	}
	if err := r.run(&request); err != nil {
		return err
	}
	return r.file.CopyAt(b, 0, false)
}

func (r *PinRing) word(offset uint32) *uint32 { return (*uint32)(unsafe.Pointer(&r.rings[offset])) }

// run submits one request and waits for it. The other process could take its completion, so the wait has a limit.
func (r *PinRing) run(request *uringSubmission) error {
	const patience = 5 * time.Second
	if r.broken != nil {
		return r.broken
	}
	*(*uringSubmission)(unsafe.Pointer(&r.entries[0])) = *request
	tail := atomic.AddUint32(r.word(r.params.sq.tail), 1)
	head := atomic.LoadUint32(r.word(r.params.cq.head))
	for end := time.Now().Add(patience); atomic.LoadUint32(r.word(r.params.cq.tail)) == head; {
		limit := unix.NsecToTimespec(int64(time.Until(end)))
		wait := struct {
			_     [2]uint64
			limit *unix.Timespec
		}{limit: &limit}
		unsubmitted := min(tail-atomic.LoadUint32(r.word(r.params.sq.head)), 1)
		_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(unsubmitted), 1, uringWaitWithLimit,
			uintptr(unsafe.Pointer(&wait)), unsafe.Sizeof(wait))
		if errno != 0 && errno != unix.EINTR || time.Now().After(end) && atomic.LoadUint32(r.word(r.params.cq.tail)) == head {
			r.broken = errors.New("the io_uring that holds its pages does not answer")
			return r.broken
		}
	}
	const resultOffset = 8
	result := int32(atomic.LoadUint32(r.word(r.params.cq.entries + head%r.params.completions*uringCompletionSize + resultOffset)))
	atomic.AddUint32(r.word(r.params.cq.head), 1)
	switch {
	case result < 0:
		return syscall.Errno(-result)
	case uint32(result) != request.length:
		return unix.EFAULT
	}
	return nil
}
