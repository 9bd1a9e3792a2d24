package memreg

import "github.com/softhca/softhca/internal/sys"

// The limits of a Batch.
const (
	BatchCount = sys.MostPieces - 1 // and the canary
	BatchPiece = 256                // bytes
)

const smallestPage = 4096

// Batch moves many short pieces of one process's private memory in one system call. It either gathers or scatters.
type Batch struct {
	process *Process
	pieces  []sys.RemotePiece
	bytes   []byte
	vectors sys.Vectors
	proven  uint64 // the page that the last write reached, plus 1
}

func (b *Batch) begin(p *Process) {
	b.process, b.pieces, b.bytes = p, append(b.pieces[:0], sys.RemotePiece{Addr: p.canary, Length: 1}), append(b.bytes[:0], 0)
}

func (b *Batch) add(addr uint64, data []byte) {
	if len(data) > 0 {
		b.pieces, b.bytes = append(b.pieces, sys.RemotePiece{Addr: addr, Length: uint64(len(data))}), append(b.bytes, data...)
	}
}

// Want adds a span to those that Gather will read, and reports false if it cannot join them.
func (b *Batch) Want(s *Span) bool {
	var room [BatchPiece]byte
	if s.Mapped() || s.process.pid == 0 || s.pages != nil && s.pages.extents != nil || s.length == 0 || s.length > BatchPiece {
		return false
	}
	if b.process == nil {
		b.begin(s.process)
	}
	if s.process != b.process || len(b.pieces) == sys.MostPieces {
		return false
	}
	b.add(s.addr, room[:s.length])
	return true
}

// Gather returns the bytes of the wanted spans, end to end, or nil if there is only one or any cannot be read.
// They are valid until the next Want.
func (b *Batch) Gather() []byte {
	p := b.process
	if b.process = nil; p == nil || len(b.pieces) <= 2 || b.vectors.Copy(p.pid, b.bytes, b.pieces, false) != nil {
		return nil
	}
	return b.bytes[1:]
}

// Hold makes short writes to a space wait for Release. Nobody may learn of them before that.
func (b *Batch) Hold(s *Space) {
	if p := s.process; p != nil && p.pid != 0 {
		b.begin(p)
		b.proven, p.held = 0, b
	}
}

// Release makes the writes that wait, in order.
func (b *Batch) Release() {
	if b.process != nil {
		b.scatter()
		b.process.held, b.process = nil, nil
	}
}

func (b *Batch) scatter() {
	if len(b.pieces) <= 1 {
		return
	}
	p := b.process
	// Their page took a write a moment ago. If it has been protected since, the file still reaches it.
	if b.vectors.Copy(p.pid, b.bytes, b.pieces, true) != nil && p.file != sys.NoFD {
		rest := b.bytes[1:]
		for _, piece := range b.pieces[1:] {
			_ = p.copyByFile(piece.Addr, rest[:piece.Length], nil, true) // if the page has gone, it might as well have gone after them
			rest = rest[piece.Length:]
		}
	}
	b.begin(p)
}

// takes reports whether a copy can wait. If not, the caller makes it, and calls prove once a write has succeeded.
func (b *Batch) takes(addr uint64, body, tail []byte, write bool) bool {
	n := uint64(len(body) + len(tail))
	waits := write && n <= BatchPiece && addr/smallestPage+1 == b.proven && (addr+n-1)/smallestPage+1 == b.proven
	if !waits || len(b.pieces)+2 > sys.MostPieces {
		b.scatter()
	}
	if waits {
		b.add(addr, body)
		b.add(addr+uint64(len(body)), tail)
	}
	return waits
}

func (b *Batch) prove(addr uint64) { b.proven = addr/smallestPage + 1 }
