//go:build linux

package pinning

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// What pages hold, by who wrote it.
const (
	old   = 0x11
	later = 0x22
	peers = 0x33
)

const (
	allRights = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite | verbs.AccessRemoteAtomic
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	sample    = 64
)

var page = os.Getpagesize()

// needWatch is for tests of private mappings, and of explanations.
func needWatch(t *testing.T) {
	t.Helper()
	uffd, err := sys.NewUserfaultfd()
	if err != nil {
		rig.Lacking(t, "this system has no %v", err)
	}
	uffd.Close()
	table, err := sys.NewPinTable()
	if err != nil {
		rig.Lacking(t, "this system has no %v", err)
	}
	table.Close()
}

// world has a peer, and an owner who registers mappings.
type world struct {
	*testing.T
	fabric      *verbstest.Fabric
	peer, owner *verbstest.End
}

func newWorld(t *testing.T, cfg *hca.Config) *world {
	w := &world{T: t, fabric: verbstest.New(t, cfg)}
	w.peer, w.owner = w.fabric.Pair(nil)
	return w
}

func onBothLanes(t *testing.T, test func(w *world)) {
	t.Run("direct", func(t *testing.T) { test(newWorld(t, nil)) })
	t.Run("daemon", func(t *testing.T) { test(newWorld(t, &hca.Config{NoDirect: true})) })
}

func start(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

// mapAt maps pages that hold fill, over those at where unless that is nil. They are never unmapped but by the test itself,
// since a hole that a test leaves may be given to the Go runtime.
func (w *world) mapAt(where []byte, size, flags int, fill byte) []byte {
	w.Helper()
	if where != nil {
		flags |= unix.MAP_FIXED
	}
	p, err := unix.MmapPtr(-1, 0, start(where), uintptr(size), readWrite, flags|unix.MAP_ANONYMOUS)
	rig.Check(w, err)
	b := unsafe.Slice((*byte)(p), size)
	for i := range b {
		b[i] = fill
	}
	return b
}

func (w *world) register(b []byte) *verbs.MR {
	w.Helper()
	mr, err := w.owner.PD.RegMR(b, verbs.MRAttr{Access: allRights})
	rig.Check(w, err)
	w.Cleanup(func() { rig.Check(w, mr.Close()) })
	return mr
}

func (w *world) try(from *verbstest.End, op verbs.Opcode, local verbs.SGE, remote verbs.RemoteAddr) error {
	w.Helper()
	_, err := from.QP.PostSend(verbs.SendWR{Opcode: op, Flags: verbs.SendSignaled, SGList: []verbs.SGE{local}, Remote: remote, Add: 1})
	rig.Check(w, err)
	if wc := from.Wait(); wc.Err() != nil {
		return from.QP.Explain()
	}
	return nil
}

func (w *world) want(what string, b []byte, value byte) {
	w.Helper()
	if n := bytes.Count(b, []byte{value}); n != len(b) {
		w.Fatalf("%s: %d of %d B are %#x; they start with %#x", what, n, len(b), value, b[0])
	}
}

// wantPages checks that an MR's pages at offset hold what they held and take what a peer writes, for the peer and for their owner.
func (w *world) wantPages(mr *verbs.MR, offset int) {
	w.Helper()
	buffer, sge, there := w.peer.MR.Bytes()[:sample], w.peer.MR.SGE(0, sample), mr.Remote().At(uint64(offset))
	clear(buffer)
	rig.Check(w, w.try(w.peer, verbs.OpRDMARead, sge, there))
	w.want("a peer's read", buffer, old)
	copy(buffer, bytes.Repeat([]byte{peers}, sample))
	rig.Check(w, w.try(w.peer, verbs.OpRDMAWrite, sge, there))
	clear(buffer)
	rig.Check(w, w.try(w.owner, verbs.OpRDMAWrite, mr.SGE(offset, sample), w.peer.MR.Remote().At(0)))
	w.want("the owner's write of what the peer wrote", buffer, peers)
}

// wantExplained checks that the daemon has explained a stale registration once for each of the calls.
func (w *world) wantExplained(calls ...string) {
	w.Helper()
	report, err := ctl.Inspect(context.Background(), w.fabric.Config().Socket)
	rig.Check(w, err)
	if len(report.Errors) != len(calls) {
		w.Fatalf("want explanations that name %q, and got %v", calls, report.Errors)
	}
	for i, e := range report.Errors {
		if e.Kind != ctl.Stale || e.Count != 1 || !strings.Contains(e.Why, "stale registration: "+calls[i]) {
			w.Errorf("want one explanation that names %s, and got %v", calls[i], e)
		}
	}
}
