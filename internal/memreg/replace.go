package memreg

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// Replace changes the bytes at offset of s from old, which the caller has just read there, to next. It stores to no others.
//
// In mapped memory, a byte that its owner has changed since that read keeps the owner's value.
// The kernel has no such exchange for private memory.
func (s Span) Replace(offset uint64, old, next []byte) error {
	if len(old) == 0 {
		return nil
	}
	part, from := s.cut(offset, uint64(len(old))), Bytes(next)
	if !part.Mapped() {
		return copySpan(&part, &from)
	}
	for to := part.bytes(); len(to) > 0; {
		skip := int(addressOf(to) % 8)
		n := min(8-skip, len(to))
		replaceInWord((*uint64)(unsafe.Add(unsafe.Pointer(&to[0]), -skip)), skip, old[:n], next[:n])
		to, old, next = to[n:], old[n:], next[n:]
	}
	return nil
}

func replaceInWord(word *uint64, skip int, old, next []byte) {
	if len(old) == 8 && atomic.CompareAndSwapUint64(word, binary.NativeEndian.Uint64(old), binary.NativeEndian.Uint64(next)) {
		return
	}
	// An owner that wins this often is storing to the word in a loop, and must not hold up the daemon for ever.
	const tries = 1 << 12
	for range tries {
		var bytes [8]byte
		found := atomic.LoadUint64(word)
		binary.NativeEndian.PutUint64(bytes[:], found)
		for i := range old {
			if bytes[skip+i] == old[i] {
				bytes[skip+i] = next[i]
			}
		}
		if value := binary.NativeEndian.Uint64(bytes[:]); value == found || atomic.CompareAndSwapUint64(word, found, value) {
			return
		}
	}
}
