//go:build linux

package pinning

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// This needs nothing that a sandbox denies.
func TestProtectedPagesStayPut(t *testing.T) {
	for kind, flags := range kinds {
		t.Run(kind, func(t *testing.T) {
			onBothLanes(t, func(w *world) {
				b := w.mapAt(nil, page, flags, old)
				mr := w.register(b)
				w.wantPages(mr, 0)
				rig.Check(w, unix.Mprotect(b, unix.PROT_NONE))
				w.wantPages(mr, sample)
				for want := range byte(2) {
					rig.Check(w, w.try(w.owner, verbs.OpFetchAdd, mr.SGE(2*sample, 8), w.peer.MR.Remote().At(2*sample)))
					if got := w.peer.MR.Bytes()[2*sample]; got != want+1 {
						w.Errorf("after %d atomics, the word is %d", want+1, got)
					}
				}
				rig.Check(w, unix.Mprotect(b, unix.PROT_READ))
				w.want("the mapping", b[:2*sample], peers)
				w.wantExplained()
			})
		})
	}
}
