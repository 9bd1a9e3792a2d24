package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// CopyProcess moves bytes between local and the memory of process pid, piece by
// piece in order, stopping at the first that is not mapped. Unused pieces are empty.
func CopyProcess(pid int, local *[Pieces][]byte, remote *[Pieces]RemotePiece, write bool) error {
	var here [Pieces]unix.Iovec
	var there [Pieces]unix.RemoteIovec
	total := 0
	for i := range Pieces {
		here[i].Base = unsafe.SliceData(local[i])
		here[i].SetLen(len(local[i]))
		there[i] = unix.RemoteIovec{Base: uintptr(remote[i].Addr), Len: int(remote[i].Length)}
		total += len(local[i])
	}
	return copyVectors(pid, here[:], there[:], total, write)
}

// Vectors is room for the arguments of a long call.
type Vectors struct{ there [MostPieces]unix.RemoteIovec }

// Copy is CopyProcess for pieces that lie end to end in local.
func (v *Vectors) Copy(pid int, local []byte, remote []RemotePiece, write bool) error {
	here := [1]unix.Iovec{{Base: unsafe.SliceData(local)}}
	here[0].SetLen(len(local))
	for i, piece := range remote {
		v.there[i] = unix.RemoteIovec{Base: uintptr(piece.Addr), Len: int(piece.Length)}
	}
	return copyVectors(pid, here[:], v.there[:len(remote)], len(local), write)
}

func copyVectors(pid int, here []unix.Iovec, there []unix.RemoteIovec, total int, write bool) error {
	call := uintptr(unix.SYS_PROCESS_VM_READV)
	if write {
		call = unix.SYS_PROCESS_VM_WRITEV
	}
	n, _, errno := unix.Syscall6(call, uintptr(pid),
		uintptr(unsafe.Pointer(&here[0])), uintptr(len(here)), uintptr(unsafe.Pointer(&there[0])), uintptr(len(there)), 0)
	switch {
	case errno != 0:
		return errno
	case int(n) != total:
		return unix.EFAULT
	}
	return nil
}

// CopyAt moves all of b to or from a file at offset. A short count is EFAULT.
func (fd FD) CopyAt(b []byte, offset uint64, write bool) error {
	if len(b) == 0 {
		return nil
	}
	n, err := retry(func() (int, error) {
		if write {
			return unix.Pwrite(int(fd), b, int64(offset))
		}
		return unix.Pread(int(fd), b, int64(offset))
	})
	if err == nil && n != len(b) {
		return unix.EFAULT
	}
	return err
}
