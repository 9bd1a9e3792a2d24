//go:build linux

package memreg_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
)

// FuzzMoves reports any moves of an MR's pages, right or wrong. A model of where each page is must predict every write.
func FuzzMoves(f *testing.F) {
	for seed := range byte(20) {
		script := make([]byte, 200)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		f.Add(script)
	}
	const pages, room, lost = 6, 24, -1
	page := os.Getpagesize()
	f.Fuzz(func(t *testing.T, script []byte) {
		o := newOwner(t, byFile(t))
		memory := o.pin((room + 1) * page)
		skip := (page - int(memory.addr)%page) % page
		arena, base := memory.bytes[skip:][:room*page], memory.addr+uint64(skip)
		lkey, rkey, err := o.Register(memreg.Region{Addr: base, Backing: base, Length: pages * uint64(page), PD: pd, Access: allRights})
		must(t, err)
		where := []int{0, 1, 2, 3, 4, 5}
		for step := range slices.Chunk(script[:len(script)/4*4], 4) {
			first, count, to := int(step[1]%(pages+1)), int(step[2]%pages)+1, int(step[3]%(room-pages))
			move := memreg.Move{Start: base + uint64(first*page), Length: uint64(count * page), To: base + uint64(to*page)}
			odd := step[0]%8 == 7
			if odd {
				move.Start += 8
			}
			kind := step[0] % 4
			err := []func(memreg.Move) error{o.Pages(lkey).Arrive, o.Pages(lkey).CopyTo, o.Pages(lkey).Lose, o.Pages(lkey).Stay}[kind](move)
			if valid := first+count <= pages && !odd; valid != (err == nil) {
				t.Fatalf("%+v gives %v", move, err)
			}
			for i := 0; err == nil && i < count; i++ {
				switch {
				case kind == 0, kind == 1 && where[first+i] != lost:
					where[first+i] = to + i
				case kind == 2:
					where[first+i] = lost
				}
			}

			// Two bytes, on either side of a page's end.
			before := int(step[3] % (pages - 1))
			want := bytes.Clone(arena)
			if where[before] != lost {
				want[(where[before]+1)*page-1] = step[1]
			}
			if where[before+1] != lost {
				want[where[before+1]*page] = step[2]
			}
			spans, err := o.Space().Domain(pd).Remote(nil, ib.RemoteAddr{Addr: base + uint64((before+1)*page-1), RKey: rkey}, 2, 0, 2, 0)
			must(t, err)
			must(t, memreg.Copy(spans, []memreg.Span{memreg.Bytes(step[1:3])}))
			if !bytes.Equal(arena, want) {
				t.Fatalf("with the pages at %v, a write after page %d went astray", where, before)
			}
			err = memreg.Copy([]memreg.Span{memreg.Bytes(make([]byte, 2))}, spans)
			if readable := where[before] != lost && where[before+1] != lost; readable != (err == nil) {
				t.Fatalf("with the pages at %v, a read after page %d gives %v", where, before, err)
			}
		}
	})
}

// The end of its pages would be 0, and no extent would hold them.
func TestRegionInTheLastPageIsRefused(t *testing.T) {
	const addr = 1<<64 - 100
	_, _, err := newOwner(t, byFile(t)).Register(memreg.Region{Addr: addr, Backing: addr, Length: 50, PD: pd, Access: allRights})
	if !errors.Is(err, syscall.EINVAL) {
		t.Errorf("registering gives %v", err)
	}
}
