package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Blank replaces what Map mapped with private zeros, which cost nothing and hold no file open.
// If the system has no room for that, the mapping stays.
func Blank(b []byte) {
	_, _ = unix.MmapPtr(-1, 0, unsafe.Pointer(&b[0]), uintptr(len(b)), scratchProtection, scratchFlags)
}

// Scratch memory takes the place of a mapping.
const (
	scratchProtection = unix.PROT_READ | unix.PROT_WRITE
	scratchFlags      = unix.MAP_FIXED | unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// Unlock undoes Lock.
func Unlock(b []byte) { _ = unix.Munlock(b) }
