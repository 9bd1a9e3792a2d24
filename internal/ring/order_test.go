//go:build linux

package ring

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/sys"
)

// In each of these, both sides store and then load, and at least one must see the other.
// The memory is mapped, because only there does the race detector weaken atomic stores.
func TestOneSideSeesTheOther(t *testing.T) {
	type side func(cell Arena) (saw bool)
	qp := func(cell Arena) *QPShared { return at[QPShared](cell, 0) }
	for name, sides := range map[string][2]side{
		"sleeping and ringing": {
			func(cell Arena) bool { cell.Doorbell().SetAsleep(true); return cell.Doorbell().Rung() },
			func(cell Arena) bool { return cell.Doorbell().Ring(0) },
		},
		"failing and posting a receive": {
			func(cell Arena) bool {
				qp(cell).SetState(ib.StateErr)
				return atomic.LoadUint32(at[uint32](cell, 8*line)) != 0
			},
			func(cell Arena) bool {
				sys.Release32(at[uint32](cell, 8*line), 1)
				sys.Fence()
				return qp(cell).State() == ib.StateErr
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			const passes, cells, cellSize, patience = 40, 1024, 4096, 200
			memory, err := syscall.Mmap(-1, 0, cells*cellSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_SHARED)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = syscall.Munmap(memory) }()
			for range passes {
				clear(memory)
				var saw [2][cells]bool
				var reached [2]atomic.Int32
				var both sync.WaitGroup
				for me, act := range sides {
					both.Go(func() {
						for i := range int32(cells) {
							reached[me].Store(i)
							for polls := 0; polls < patience && reached[1-me].Load() < i; polls++ {
							}
							saw[me][i] = act(memory[i*cellSize:][:cellSize])
						}
					})
				}
				both.Wait()
				for i := range cells {
					if !saw[0][i] && !saw[1][i] {
						t.Fatal("each side missed the other's store")
					}
				}
			}
		})
	}
}
