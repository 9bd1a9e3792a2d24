package sys

import (
	"runtime"
	"unsafe"
)

// MappingChange is a call of another process's that has affected its addresses from Start to End.
type MappingChange struct {
	Kind       ChangeKind
	Start, End uint64
	To         uint64 // where Start has moved
}

// ChangeKind says what a call did to pages.
type ChangeKind uint8

// The kinds of MappingChange.
const (
	Unchanged ChangeKind = iota
	Unmapped
	Discarded
	Moved
)

// PinSlots is the number of buffers that a PinRing can hold.
const PinSlots = 1 << 14

// GoOwns reports whether b, which is not empty, is in Go's heap or is a package variable. Those are never unmapped while in use.
func GoOwns(b []byte) (owns bool) {
	defer func() { owns = recover() == nil }()
	runtime.AddCleanup(unsafe.SliceData(b), func(int) {}, 0).Stop() // it panics for any other memory
	return true
}
