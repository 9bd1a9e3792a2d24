//go:build linux

package memreg_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/sys"
)

// scatter returns a random list of total bytes in r, and the offset of each byte.
func scatter(rng *rand.Rand, r region, total int) (list []ib.SGE, offsets []int) {
	for at := 0; len(offsets) < total; {
		at += rng.IntN(9)
		n := min(rng.IntN(1<<rng.IntN(8)+1), total-len(offsets))
		list = append(list, ib.SGE{Addr: r.addr + uint64(at), Length: uint32(n), LKey: r.lkey})
		for end := at + n; at < end; at++ {
			offsets = append(offsets, at)
		}
	}
	return list, offsets
}

func eachDirection(t *testing.T, size int, test func(t *testing.T, dst, src *owner, to, from region)) {
	for dstKind, newDst := range kinds {
		for srcKind, newSrc := range kinds {
			t.Run(srcKind+" to "+dstKind, func(t *testing.T) {
				dst, to := newDst(t, size)
				src, from := newSrc(t, size)
				_, _ = rand.NewChaCha8([32]byte{}).Read(from.bytes)
				test(t, dst, src, to, from)
			})
		}
	}
}

func TestCopyAgainstAModel(t *testing.T) {
	eachDirection(t, 4096, func(t *testing.T, dst, src *owner, to, from region) {
		rng := rand.New(rand.NewPCG(1, 2))
		model := slices.Clone(to.bytes)
		for range 500 {
			n, dstSkip, srcSkip := rng.IntN(1<<rng.IntN(9)), rng.IntN(20), rng.IntN(20)
			dstList, dstOffsets := scatter(rng, to, dstSkip+n+rng.IntN(3))
			srcList, srcOffsets := scatter(rng, from, srcSkip+n+rng.IntN(3))
			dstSpans, err := dst.peer.Domain(pd).Local(nil, dstList, uint64(dstSkip), uint64(n), ib.AccessLocalWrite)
			must(t, err)
			srcSpans, err := src.peer.Domain(pd).Local(nil, srcList, uint64(srcSkip), uint64(n), 0)
			must(t, err)
			must(t, memreg.Copy(dstSpans, srcSpans))
			for i := range n {
				model[dstOffsets[dstSkip+i]] = from.bytes[srcOffsets[srcSkip+i]]
			}
			if !bytes.Equal(to.bytes, model) {
				t.Fatalf("%d B from %d B into %v to %d B into %v went astray", n, srcSkip, srcList, dstSkip, dstList)
			}
		}
	})
}

// Long copies go in steps, and the final word goes apart from them.
func TestCopyAroundItsSteps(t *testing.T) {
	eachDirection(t, 1<<20+64, func(t *testing.T, dst, src *owner, to, from region) {
		for _, n := range []int{256 << 10, 256<<10 + 1, 256<<10 + 8, 256<<10 + 12, 1 << 20, 1<<20 + 8, 1<<20 + 11} {
			clear(to.bytes)
			must(t, memreg.Copy(dst.spans(to, 8, n), src.spans(from, 3, n)))
			if !bytes.Equal(to.bytes, slices.Concat(make([]byte, 8), from.bytes[3:3+n], make([]byte, len(to.bytes)-8-n))) {
				t.Errorf("%d B went astray", n)
			}
		}
	})
}

func TestAtomics(t *testing.T) {
	for kind, newRegion := range kinds {
		t.Run(kind, func(t *testing.T) {
			o, r := newRegion(t, 64)
			word := &o.spans(r, 8, 8)[0]
			for i, step := range []struct {
				do       func() (uint64, error)
				old, now uint64
			}{
				{func() (uint64, error) { return word.FetchAdd(5) }, 0, 5},
				{func() (uint64, error) { return word.CompareSwap(4, 9) }, 5, 5},
				{func() (uint64, error) { return word.CompareSwap(5, math.MaxUint64) }, 5, math.MaxUint64},
				{func() (uint64, error) { return word.FetchAdd(3) }, math.MaxUint64, 2},
			} {
				old, err := step.do()
				if now := binary.NativeEndian.Uint64(r.bytes[8:]); err != nil || old != step.old || now != step.now {
					t.Errorf("step %d went from %d to %d with error %v, want %d to %d", i, old, now, err, step.old, step.now)
				}
			}
		})
	}
}

// The two ends of a connection are told apart by whether the error is ErrSource.
func TestLostMemoryBlamesTheRightSide(t *testing.T) {
	for kind, newRegion := range kinds {
		t.Run(kind, func(t *testing.T) {
			o, r := newRegion(t, 64)
			o.Reach(byFile(t))
			_, rkey, err := o.Register(memreg.Region{Length: 64, PD: pd}) // nothing is mapped at 0
			must(t, err)
			lost, err := o.Space().Domain(pd).Remote(nil, ib.RemoteAddr{RKey: rkey}, 64, 0, 64, 0)
			must(t, err)
			read, write := memreg.Copy(o.spans(r, 0, 64), lost), memreg.Copy(lost, o.spans(r, 0, 64))
			if !errors.Is(read, memreg.ErrSource) || write == nil || errors.Is(write, memreg.ErrSource) {
				t.Errorf("reading gives %v, and writing %v", read, write)
			}
		})
	}
}

func TestMissingCanaryStopsAWrite(t *testing.T) {
	byPID(t)
	if memreg.ProcessByPID(os.Getpid(), 0) != nil {
		t.Error("a process was accepted without its canary")
	}
	// A canary that goes away is what exec, or a reused pid, looks like. The page
	// is not unmapped, because something else might then be mapped in its place.
	page, err := syscall.Mmap(-1, 0, os.Getpagesize(), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	must(t, err)
	defer func() { must(t, syscall.Munmap(page)) }()
	pin, err := newOwner(t, nil).pool.Pin(page, 0)
	must(t, err)
	defer pin.Release()
	o := newOwner(t, memreg.ProcessByPID(os.Getpid(), pin.Region().Addr))
	r := o.pin(64)
	write := func(b byte) error {
		return memreg.Copy(o.spans(r, 0, 64), []memreg.Span{memreg.Bytes(bytes.Repeat([]byte{b}, 64))})
	}
	must(t, write(1))
	must(t, syscall.Mprotect(page, syscall.PROT_NONE))
	if err := write(2); err == nil || bytes.Count(r.bytes, []byte{1}) != 64 {
		t.Errorf("the write gave error %v, and left %v", err, r.bytes)
	}
}

func TestProcessByFileRefusesOtherDescriptors(t *testing.T) {
	plain := filepath.Join(t.TempDir(), "mem")
	must(t, os.WriteFile(plain, nil, 0o600))
	memory, err := sys.NewMemoryFile("mem", 4096)
	must(t, err)
	r, w, err := sys.NewPipe()
	must(t, err)
	defer sys.CloseAll(memory, r, w)
	others := map[string]sys.FD{"none": sys.NoFD, "memory file": memory, "pipe": w}
	for _, path := range []string{plain, os.DevNull, "/proc/self", "/proc/self/status", "/proc/self/maps"} {
		file, err := os.Open(path)
		must(t, err)
		defer func() { must(t, file.Close()) }()
		others[path] = sys.FD(file.Fd())
	}
	for name, fd := range others {
		if _, err := memreg.ProcessByFile(fd); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%s: got %v, want EINVAL", name, err)
		}
	}
}

// pieces cuts b as packets would: each lies apart from the last.
func pieces(b []byte, size int) (spans []memreg.Span, joined func() []byte) {
	var parts [][]byte
	for part := range slices.Chunk(b, size) {
		parts = append(parts, slices.Clone(part))
		spans = append(spans, memreg.Bytes(parts[len(parts)-1]))
	}
	return spans, func() []byte { return slices.Concat(parts...) }
}

// Many pieces go to or from another process through a buffer, if they fit it.
func TestCopyOfManyPieces(t *testing.T) {
	const room = 257 << 10
	data := make([]byte, room)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for kind, newRegion := range kinds {
		t.Run(kind, func(t *testing.T) {
			o, r := newRegion(t, room)
			for _, c := range []struct{ n, piece int }{
				{2, 1}, {9, 8}, {4097, 4096}, {60 << 10, 1024}, {16 << 10, 8 << 10}, {40 << 10, 20 << 10}, {256 << 10, 4096}, {256<<10 + 1, 4096},
			} {
				clear(r.bytes)
				from, _ := pieces(data[:c.n], c.piece)
				must(t, memreg.Copy(o.spans(r, 8, c.n), from))
				if !bytes.Equal(r.bytes, slices.Concat(make([]byte, 8), data[:c.n], make([]byte, room-8-c.n))) {
					t.Errorf("%d B from pieces of %d went astray", c.n, c.piece)
				}
				to, joined := pieces(make([]byte, c.n), c.piece)
				must(t, memreg.Copy(to, o.spans(r, 8, c.n)))
				if !bytes.Equal(joined(), data[:c.n]) {
					t.Errorf("%d B to pieces of %d went astray", c.n, c.piece)
				}
			}
		})
	}
}

func TestCopyOfManyPiecesBlamesTheRightSide(t *testing.T) {
	o := newOwner(t, byFile(t))
	_, rkey, err := o.Register(memreg.Region{Length: 64, PD: pd}) // nothing is mapped at 0
	must(t, err)
	lost, err := o.Space().Domain(pd).Remote(nil, ib.RemoteAddr{RKey: rkey}, 64, 0, 64, 0)
	must(t, err)
	spans, joined := pieces(make([]byte, 64), 16)
	write := memreg.Copy(lost, slices.Repeat([]memreg.Span{memreg.Bytes([]byte("left in a buffer"))}, 4))
	read := memreg.Copy(spans, lost)
	if !errors.Is(read, memreg.ErrSource) || write == nil || errors.Is(write, memreg.ErrSource) {
		t.Errorf("reading gives %v, and writing %v", read, write)
	}
	if !bytes.Equal(joined(), make([]byte, 64)) {
		t.Errorf("a read that failed gave %q", joined())
	}
}
