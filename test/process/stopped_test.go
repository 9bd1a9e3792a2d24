//go:build linux

package process

import (
	"bytes"
	"crypto/rand"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// reachable reports whether the system lets this process at p's private memory.
// Yama and seccomp may not.
func (p *peer) reachable() bool {
	local := unix.Iovec{Base: new(byte)}
	local.SetLen(1)
	_, err := unix.ProcessVMReadv(p.pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(p.region.Addr), Len: 1}}, 0)
	return err == nil
}

func TestStoppedTargetIsServed(t *testing.T) {
	t.Parallel()
	for _, kind := range []memory{allocated, heap} {
		t.Run(string(kind), func(t *testing.T) {
			onBothLanes(t, func(t *testing.T, f *verbstest.Fabric, direct bool) { testStoppedTarget(t, f, direct, kind) })
		})
	}
}

func testStoppedTarget(t *testing.T, f *verbstest.Fabric, direct bool, kind memory) {
	const size = 100_000
	e := openEnd(t, f.Config().Socket)
	target := startPeer(t, e, f.Config().Socket, kind)
	target.stop()

	do := func(wantDirect bool, wr verbs.SendWR) {
		t.Helper()
		want := f.Counters()
		if wantDirect {
			want.DirectRequests++
		} else {
			want.DaemonRequests++
		}
		e.do(target.qp, wr)
		if got := f.Counters(); got.DirectRequests != want.DirectRequests || got.DaemonRequests != want.DaemonRequests {
			t.Errorf("%v ran on the wrong lane: the counters are %+v; want %+v", wr.Opcode, got, want)
		}
	}

	copiesDirect := direct && (kind == allocated || target.reachable())
	out, in := e.mr.Bytes()[:size], e.mr.Bytes()[size:2*size]
	rand.Read(out)
	do(copiesDirect, verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{e.mr.SGE(0, size)}, Remote: target.region.At(8)})
	do(copiesDirect, verbs.SendWR{Opcode: verbs.OpRDMARead, SGList: []verbs.SGE{e.mr.SGE(size, size)}, Remote: target.region.At(8)})
	if !bytes.Equal(in, out) {
		t.Error("the read differs from the write")
	}

	// Only the daemon can order atomics on private memory.
	atomicsDirect, result := direct && kind == allocated, []verbs.SGE{e.mr.SGE(0, 8)}
	do(atomicsDirect, verbs.SendWR{Opcode: verbs.OpFetchAdd, SGList: result, Remote: target.region.At(0), Add: 5})
	added := e.mr.Load64(0)
	do(atomicsDirect, verbs.SendWR{Opcode: verbs.OpCompareSwap, SGList: result, Remote: target.region.At(0), Compare: 5, Swap: 77})
	if swapped := e.mr.Load64(0); added != 0 || swapped != 5 {
		t.Errorf("the atomics fetched %d and %d; want 0 and 5", added, swapped)
	}

	if !target.allThreadsIn("T") {
		t.Error("the target did not stay stopped")
	}
	target.signal(syscall.SIGCONT)
	if got := target.ask("load", 0); got != "77" {
		t.Errorf("the target sees %s; want 77", got)
	}
}
