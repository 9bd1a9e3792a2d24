package memreg

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A Watch would be quadratic if each call made it look at every MR.
func TestHomeIndexFindsAllThatOverlapAndFewOthers(t *testing.T) {
	const page, mrs, room = 4096, 2000, 1 << 20
	random := rand.New(rand.NewPCG(1, 2))
	anywhere := func() [2]uint64 {
		start := random.Uint64N(room) * page
		return [2]uint64{start, start + (1+random.Uint64N(1<<random.IntN(12)))*page}
	}
	var index homeIndex
	pages, homes := make([]Pages, mrs), make([][2]uint64, mrs)
	for step := range 2 * mrs {
		i := step % mrs
		if homes[i] = anywhere(); step%5 == 0 {
			homes[i] = [2]uint64{}
		}
		index.file(&pages[i], homes[i][0], homes[i][1])
	}
	for range 500 {
		call := anywhere()
		found := index.near(call[0], call[1])
		if len(found) > mrs/50 {
			t.Fatalf("%d of %d MRs are near %#x", len(found), mrs, call)
		}
		for i, home := range homes {
			overlaps, isFound := home[0] < call[1] && call[0] < home[1], slices.Contains(found, &pages[i])
			if overlaps && !isFound || home[1] == 0 && isFound {
				t.Fatalf("for %#x, the MR at %#x is found: %v", call, home, isFound)
			}
		}
	}
}
