//go:build linux

package hca_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

// The peer has a second connection on the same completion queue, which must go on.
func TestGarbageHarmsOnlyItsOwnConnections(t *testing.T) {
	socket := startHost(t, &hca.Config{NoDirect: true})
	b := newBystanders(t, socket)
	for seed := range uint64(20) {
		h, qp := openHand(t, socket), b.from.newQP(t, nil)
		q := h.accept(qp)
		for round := range uint64(3) {
			copy(h.arena, noise(seed, 4096))
			copy(h.arena.KeyTable(), noise(seed, 4096))
			copy(h.arena[ring.QueuesOffset:], noise(seed+round<<8, int(q.Layout.Offset+q.Layout.Size()-ring.QueuesOffset)))
			h.ring(q)
			// This must end, in whatever way.
			b.from.do(t, qp, verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte("x"), Remote: verbs.RemoteAddr{RKey: h.keys.RKey}})
			b.wantUnharmed(t)
		}
		check(t, qp.Close())
		h.die()
	}
	awaitClients(t, socket, 2)
}

func dial(t *testing.T, socket string) sys.FD {
	t.Helper()
	fd, err := sys.Dial(socket)
	check(t, err)
	t.Cleanup(fd.Close)
	return fd
}

// awaitHangUp waits until the other end of a socket or pipe has been closed everywhere.
func awaitHangUp(t *testing.T, what string, fd sys.FD) {
	t.Helper()
	eventually(t, "the host to close "+what, func() bool {
		fds := []unix.PollFd{{Fd: int32(fd)}}
		_, err := unix.Poll(fds, 0)
		return err == nil && fds[0].Revents&unix.POLLHUP != 0
	})
}

var hello = ctl.Encode(ctl.Header{ID: 1, Code: uint32(ctl.OpHello)}, ctl.Hello{Version: ctl.Version})

func TestMalformedMessages(t *testing.T) {
	onBothLanes(t, func(t *testing.T, socket string) {
		b := newBystanders(t, socket)
		for size := range ctl.HeaderSize {
			fd := dial(t, socket)
			check(t, fd.Send(hello[:size], nil))
			awaitHangUp(t, "a connection that sent part of a header", fd)
		}
		h := openHand(t, socket)
		for _, tt := range []struct {
			op   ctl.Op
			body []byte
			want syscall.Errno
		}{
			{0, nil, syscall.EOPNOTSUPP},
			{1 << 31, noise(1, 100), syscall.EOPNOTSUPP},
			{ctl.OpCreateQP, noise(2, 3), syscall.EPROTO},
			{ctl.OpCreateCQ, noise(3, 4*ctl.MaxMessage), syscall.EINVAL},
			{ctl.OpOpen, make([]byte, 100), syscall.EBUSY},
		} {
			if err := h.client.Call(tt.op, tt.body); !errors.Is(err, tt.want) {
				t.Errorf("request %d of %d B gave %v; want %v", tt.op, len(tt.body), err, tt.want)
			}
			b.wantUnharmed(t)
		}
	})
}

func TestUnexpectedDescriptorsAreClosed(t *testing.T) {
	onBothLanes(t, func(t *testing.T, socket string) {
		b, h := newBystanders(t, socket), openHand(t, socket)
		for op, want := range map[ctl.Op]error{ctl.OpAllocPD: nil, ctl.OpPassMemory: syscall.EINVAL, 999: syscall.EOPNOTSUPP} {
			for _, copies := range []int{1, 3, 100} {
				r, w, err := sys.NewPipe()
				check(t, err)
				_, err = h.client.Exchange(op, nil, slices.Repeat([]sys.FD{w}, copies))
				if !errors.Is(err, want) {
					t.Errorf("request %d with %d pipes gave %v; want %v", op, copies, err, want)
				}
				w.Close()
				awaitHangUp(t, "a descriptor that it did not ask for", r)
				r.Close()
			}
		}
		b.wantUnharmed(t)
	})
}

func TestClientThatReadsNoReplies(t *testing.T) {
	onBothLanes(t, func(t *testing.T, socket string) {
		b, fd := newBystanders(t, socket), dial(t, socket)
		eventually(t, "the host to hang up", func() bool {
			var err error
			for i := 0; i < 100 && err == nil; i++ {
				err = fd.Send(hello, nil)
			}
			b.wantUnharmed(t)
			return err != nil && !errors.Is(err, syscall.EAGAIN)
		})
		reports := inspect(t, socket).Errors
		if !slices.ContainsFunc(reports, func(e ctl.ErrorReport) bool { return strings.Contains(e.Why, "does not take its replies") }) {
			t.Errorf("the host does not say why it hung up: %+v", reports)
		}
	})
}

// Copies of a descriptor share O_NONBLOCK, so the host must not write to one that a client holds.
func TestClientThatClogsItsPipes(t *testing.T) {
	for _, listener := range []string{"waiters", "channel"} {
		t.Run(listener, func(t *testing.T) {
			socket := startHost(t, &hca.Config{NoDirect: true})
			b, h := newBystanders(t, socket), openHand(t, socket)
			var channel ctl.Handle
			ends, err := h.client.Fetch(ctl.OpCreateChannel, nil, 2, &channel)
			check(t, err)
			defer sys.CloseAll(ends...)
			h.call(ctl.OpCreateCQ, ctl.CreateCQ{Depth: 1, Channel: channel.Handle}, &h.cq)
			h.arena.Reader(h.cq).Arm(ring.Channel, false)

			pipe := int(map[string]sys.FD{"waiters": h.waiters, "channel": ends[1]}[listener])
			for err == nil {
				_, err = unix.Write(pipe, make([]byte, ring.EventSize))
			}
			check(t, unix.SetNonblock(pipe, false))
			h.call(ctl.OpOverrunCQ, h.cq.Handle) // which signals on both
			b.wantUnharmed(t)
		})
	}
}

func TestUnmappedRegionHarmsOnlyItsConnection(t *testing.T) {
	onBothLanes(t, func(t *testing.T, socket string) {
		b, owner := newBystanders(t, socket), openEnd(t, socket)
		for _, opcode := range []verbs.Opcode{verbs.OpRDMAWrite, verbs.OpRDMARead, verbs.OpFetchAdd, verbs.OpSend} {
			gone := registerAndLose(t, owner)
			qp, theirs := b.from.newQP(t, nil), owner.newQP(t, nil)
			join(t, qp, theirs)
			_, err := theirs.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{gone.SGE(0, 8)}})
			check(t, err)
			wr := verbs.SendWR{Opcode: opcode, SGList: []verbs.SGE{b.from.mr.SGE(0, 8)}, Remote: gone.Remote().At(0)}
			if status := b.from.do(t, qp, wr); status == verbs.StatusSuccess || qp.Explain() == nil {
				t.Errorf("a %v to memory that is gone gave %v: %v", opcode, status, qp.Explain())
			}
			b.wantUnharmed(t)
		}
	})
}

// registerAndLose returns a region whose pages every access faults on. A hole would do
// too, but this process might then map something else there, and have it overwritten.
func registerAndLose(t *testing.T, e *end) *verbs.MR {
	file, err := unix.MemfdCreate("lost", unix.MFD_CLOEXEC)
	check(t, err)
	defer sys.FD(file).Close()
	check(t, unix.Ftruncate(file, int64(os.Getpagesize())))
	mapped, err := unix.Mmap(file, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	t.Cleanup(func() { check(t, unix.Munmap(mapped)) })
	mr, err := e.pd.RegMR(mapped, verbs.MRAttr{Access: allAccess})
	check(t, err)
	check(t, unix.Ftruncate(file, 0))
	return mr
}
