package memreg

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/softhca/softhca/internal/sys"
)

// A poster reaches its peer's memory under a sys.Lease. It must know whether a request took
// effect before the lease ended, or the daemon would lose that request or run it twice. So
// the one store by which a request takes effect goes through the lease.

var errLeaseEnded = errors.New("the lease on the peer's memory has ended")

// CopyShort is CopyBytes for at most maxStep bytes.
func CopyShort(to, from []byte) {
	body := uint64(len(to)) - tailWidth(addressOf(to), uint64(len(to)))
	copy(to[:body], from)
	storeTail(to[body:], from[body:])
}

// CommitShort is CopyShort under a lease. It reports whether the final word was stored.
func CommitShort(lease *sys.Lease, to, from []byte) bool {
	body := uint64(len(to)) - tailWidth(addressOf(to), uint64(len(to)))
	copy(to[:body], from)
	switch p := unsafe.Pointer(&to[body]); uint64(len(to)) - body {
	case 8:
		return lease.Store64((*uint64)(p), binary.NativeEndian.Uint64(from[body:]))
	case 4:
		return lease.Store32((*uint32)(p), binary.NativeEndian.Uint32(from[body:]))
	default:
		return lease.Store8((*byte)(p), from[body])
	}
}

// CommitWord is the quick way of CommitShort, for where IsWord(to).
func CommitWord(lease *sys.Lease, to, from []byte) bool {
	return lease.Store64((*uint64)(unsafe.Pointer(unsafe.SliceData(to))), binary.NativeEndian.Uint64(from))
}

// CopyWord is the same for CopyShort.
func CopyWord(to, from []byte) {
	sys.Release64((*uint64)(unsafe.Pointer(unsafe.SliceData(to))), binary.NativeEndian.Uint64(from))
}

// IsWord reports whether b is one aligned word.
func IsWord(b []byte) bool { return len(b) == 8 && addressOf(b)%8 == 0 }

// Commit is Copy under a lease, for spans that are all mapped. It reports whether the final word was stored.
func (s *Span) Commit(lease *sys.Lease, src []Span) bool {
	var word [8]byte
	to, body := s.bytes(), s.length-s.tailWidth()
	rest, tail := to[:body], word[:0]
	for i := range src {
		from := src[i].bytes()
		for len(rest) > 0 && len(from) > 0 {
			n := copy(rest[:min(len(rest), maxStep)], from)
			rest, from = rest[n:], from[n:]
		}
		tail = append(tail, from...)
	}
	return CommitShort(lease, to[body:], tail)
}

// Word returns the word that s is, or nil unless it is mapped and aligned.
func (s *Span) Word() *uint64 {
	if !s.Mapped() || !s.Aligned() {
		return nil
	}
	return s.word()
}

// Via makes calls on private memory take their canary from the first of pieces, and use
// the others. Such memory needs no lease, as the daemon can spoil that canary.
func (s *Span) Via(pieces *[sys.Pieces]sys.RemotePiece) { s.via = pieces }

func (s *Span) copyVia(addr uint64, body, tail []byte, write bool) error {
	var probe [1]byte
	local := [sys.Pieces][]byte{probe[:], body, tail}
	first, second := uint64(len(body)), uint64(len(tail))
	if !write {
		first, second = first+second, 0
	}
	s.via[1], s.via[2] = sys.RemotePiece{Addr: addr, Length: first}, sys.RemotePiece{Addr: addr + first, Length: second}
	return sys.CopyProcessVia(s.process.pid, &local, s.via, write)
}
