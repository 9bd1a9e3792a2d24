package memreg

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/internal/sys"
)

// Span is a range of memory that has passed its checks.
type Span struct {
	base    *byte    // if it is mapped here
	process *Process // otherwise
	addr    uint64   // in that process
	length  uint64
	pages   *Pages                       // in the daemon, if its pages are pinned: where they are now
	via     *[sys.Pieces]sys.RemotePiece // in a poster: see Via
	fragile bool                         // it is mapped, but this process's program may unmap it
}

// Bytes returns a Span of the caller's own bytes.
func Bytes(b []byte) Span { return Span{base: unsafe.SliceData(b), length: uint64(len(b))} }

// Mapped reports whether this process reaches s without the kernel.
func (s *Span) Mapped() bool { return s.process == nil }

func (s *Span) bytes() []byte { return unsafe.Slice(s.base, s.length) }

// cut returns the n bytes that start at offset. They are at least one.
func (s Span) cut(offset, n uint64) Span {
	if s.Mapped() {
		return Bytes(s.bytes()[offset : offset+n])
	}
	return Span{process: s.process, addr: s.addr + offset, length: n, pages: s.pages, via: s.via}
}

// write stores body at an offset in a span that is not mapped, and then tail after it.
func (s *Span) write(offset uint64, body, tail []byte) error { return s.copy(offset, body, tail, true) }

// read fills body from an offset in a span that is not mapped, and tail from what follows.
func (s *Span) read(offset uint64, body, tail []byte) error { return s.copy(offset, body, tail, false) }

func (s *Span) copy(offset uint64, body, tail []byte, write bool) error {
	if s.pages != nil {
		return s.pages.copy(s.process, s.addr+offset, body, tail, write)
	}
	if s.via != nil {
		return s.copyVia(s.addr+offset, body, tail, write)
	}
	return s.process.copy(s.addr+offset, body, tail, write)
}

// tailWidth returns the size of the aligned word that s ends with, or 1.
func (s *Span) tailWidth() uint64 {
	return tailWidth(uint64(uintptr(unsafe.Pointer(s.base)))+s.addr, s.length)
}

func tailWidth(addr, length uint64) uint64 {
	switch end := addr + length; {
	case end%8 == 0 && length >= 8:
		return 8
	case end%4 == 0 && length >= 4:
		return 4
	}
	return 1
}

// ErrSource is matched by the error of a copy that failed at its source.
var ErrSource = errors.New("cannot read")

func (s *Span) unreadable(err error) error { return fmt.Errorf("%w %s", ErrSource, s.lost(err)) }
func (s *Span) unwritable(err error) error { return fmt.Errorf("cannot write %s", s.lost(err)) }

func (s *Span) lost(err error) string {
	if errors.Is(err, errLost) {
		return fmt.Sprintf("%d B at %#x: %v", s.length, s.addr, err)
	}
	return fmt.Sprintf("%d B at %#x (%v): the memory is on demand and not mapped with that right, its file was cut short, "+
		"it was unmapped in a way that could not be followed, or its process is gone", s.length, s.addr, err)
}

// maxStep bounds one copy, during which the collector cannot stop this goroutine.
const maxStep = 1 << 20

// Copy moves the bytes of src to dst, which have the same total length. Programs
// poll on a message's final word, so that is stored once, last, with release order.
func Copy(dst, src []Span) error {
	if len(dst) == 1 && len(src) == 1 {
		return copySpan(&dst[0], &src[0])
	}
	if len(dst) == 1 && worthStaging(&dst[0], src) {
		return stage(dst, src, dst[0].length)
	}
	if len(src) == 1 && worthStaging(&src[0], dst) {
		return stage(dst, src, src[0].length)
	}
	return copyLists(dst, src)
}

// worthStaging reports whether a second copy costs less than a system call for each piece.
func worthStaging(whole *Span, pieces []Span) bool {
	const callCost = 16 << 10 // in bytes copied
	return !whole.Mapped() && whole.length <= min(bounceSize, uint64(len(pieces)-1)*callCost)
}

func stage(dst, src []Span, length uint64) error {
	buffer := bounceBuffers.Get().(*[bounceSize + 8]byte)
	defer bounceBuffers.Put(buffer)
	staged := [1]Span{Bytes(buffer[:length])}
	if err := copyLists(staged[:], src); err != nil {
		return err
	}
	return copyLists(dst, staged[:])
}

func copyLists(dst, src []Span) error {
	var dstDone, srcDone uint64
	for len(dst) > 0 {
		left := dst[0].length - dstDone
		n := min(left, src[0].length-srcDone)
		if tail := dst[0].tailWidth(); len(dst) == 1 && n < left {
			if left == tail {
				return gatherTail(dst[0].cut(dstDone, tail), src, srcDone)
			}
			n = min(n, left-tail)
		}
		to, from := dst[0].cut(dstDone, n), src[0].cut(srcDone, n)
		if err := copySpan(&to, &from); err != nil {
			return err
		}
		if dstDone += n; dstDone == dst[0].length {
			dst, dstDone = dst[1:], 0
		}
		if srcDone += n; srcDone == src[0].length {
			src, srcDone = src[1:], 0
		}
	}
	return nil
}

// gatherTail stores a final word whose bytes come from several spans.
func gatherTail(dst Span, src []Span, skip uint64) error {
	var word [8]byte
	filled := uint64(0)
	for _, s := range src {
		from := s.cut(skip, s.length-skip)
		to := Bytes(word[filled : filled+from.length])
		if err := copySpan(&to, &from); err != nil {
			return err
		}
		filled, skip = filled+from.length, 0
	}
	whole := Bytes(word[:filled])
	return copySpan(&dst, &whole)
}

func copySpan(dst, src *Span) error {
	switch {
	case dst.length == 0:
	case dst.Mapped() && src.Mapped():
		CopyBytes(dst.bytes(), src.bytes())
	default:
		return copyThroughKernel(dst, src, dst.length-dst.tailWidth())
	}
	return nil
}

// CopyBytes is Copy for two slices of one length, which is not 0.
func CopyBytes(to, from []byte) {
	if len(to) == 8 && addressOf(to)%8 == 0 {
		sys.Release64((*uint64)(unsafe.Pointer(&to[0])), binary.NativeEndian.Uint64(from))
		return
	}
	body := uint64(len(to)) - tailWidth(addressOf(to), uint64(len(to)))
	for done := uint64(0); done < body; done += maxStep {
		copy(to[done:min(done+maxStep, body)], from[done:])
	}
	storeTail(to[body:], from[body:])
}

func storeTail(to, from []byte) {
	switch p := unsafe.Pointer(&to[0]); len(to) {
	case 8:
		sys.Release64((*uint64)(p), binary.NativeEndian.Uint64(from))
	case 4:
		sys.Release32((*uint32)(p), binary.NativeEndian.Uint32(from))
	default:
		sys.Release8((*byte)(p), from[0])
	}
}

func copyThroughKernel(dst, src *Span, body uint64) error {
	switch {
	case src.Mapped():
		from := src.bytes()
		if err := dst.write(0, from[:body], from[body:]); err != nil {
			return dst.unwritable(err)
		}
		return nil
	case dst.Mapped():
		var word [8]byte
		to, tail := dst.bytes(), word[:dst.length-body]
		if err := src.read(0, to[:body], tail); err != nil {
			return src.unreadable(err)
		}
		storeTail(to[body:], tail)
		return nil
	}
	return bounce(dst, src, body)
}

// bounceSize fits a core's own cache.
const bounceSize = 256 << 10

var bounceBuffers = sync.Pool{New: func() any { return new([bounceSize + 8]byte) }}

// bounce copies between two other processes.
func bounce(dst, src *Span, body uint64) error {
	buffer := bounceBuffers.Get().(*[bounceSize + 8]byte)
	defer bounceBuffers.Put(buffer)
	for done := uint64(0); done < dst.length; {
		part := min(body-done, bounceSize)
		n := part
		if done+part == body {
			n = dst.length - done
		}
		if err := src.read(done, buffer[:n], nil); err != nil {
			return src.unreadable(err)
		}
		if err := dst.write(done, buffer[:part], buffer[part:n]); err != nil {
			return dst.unwritable(err)
		}
		done += n
	}
	return nil
}

// Aligned reports whether s starts on an 8-byte boundary in its owner's memory. An
// aligned address in a zero-based window need not.
func (s *Span) Aligned() bool { return (uint64(uintptr(unsafe.Pointer(s.base)))+s.addr)%8 == 0 }

// FetchAdd adds to the aligned word that s is, and returns its old value.
//
// A word that is not mapped is read and written back, which is atomic only because
// the daemon alone does it.
func (s *Span) FetchAdd(add uint64) (uint64, error) {
	if s.Mapped() {
		return atomic.AddUint64(s.word(), add) - add, nil
	}
	return s.update(func(old uint64) uint64 { return old + add })
}

// CompareSwap is like FetchAdd, but stores swap if the word equals compare.
func (s *Span) CompareSwap(compare, swap uint64) (uint64, error) {
	if !s.Mapped() {
		return s.update(func(old uint64) uint64 {
			if old == compare {
				return swap
			}
			return old
		})
	}
	for word := s.word(); ; {
		if old := atomic.LoadUint64(word); old != compare || atomic.CompareAndSwapUint64(word, old, swap) {
			return old, nil
		}
	}
}

func (s *Span) word() *uint64 { return (*uint64)(unsafe.Pointer(s.base)) }

func (s *Span) update(next func(old uint64) uint64) (uint64, error) {
	var word [8]byte
	if err := s.read(0, word[:], nil); err != nil {
		return 0, s.unwritable(err)
	}
	old := binary.NativeEndian.Uint64(word[:])
	if value := next(old); value != old {
		binary.NativeEndian.PutUint64(word[:], value)
		if err := s.write(0, nil, word[:]); err != nil {
			return 0, s.unwritable(err)
		}
	}
	return old, nil
}
