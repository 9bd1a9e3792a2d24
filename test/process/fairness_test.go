//go:build linux

package process

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

// wantProgress has a new client make control calls and send checked messages to r.
func wantProgress(t *testing.T, r *receiver, socket string) {
	t.Helper()
	const messages = 1000
	other := startPeer(t, r.end, socket, allocated)
	s := r.follow(other.qp)
	r.expect(s, messages)
	other.say("send", messages)
	r.wantAll(s)
	other.expect("done ")
}

// Its sends find no receive, so the daemon retries them all the while.
func TestClientStoppedWithWorkPostedDelaysNobody(t *testing.T) {
	t.Parallel()
	onBothDaemons(t, func(t *testing.T, d *daemon, _ bool) {
		r := newReceiver(openEnd(t, d.socket), false)
		sleeper := startPeer(t, r.end, d.socket, heap)
		sleeper.say("send-and-stop", sendDepth)
		sleeper.awaitStop()
		eventually(t, "a retry", func() bool { return d.inspect().Totals.RNRNAKs > 0 })
		wantProgress(t, r, d.socket)

		s := r.follow(sleeper.qp)
		r.expect(s, sendDepth)
		r.wantAll(s)
		if !sleeper.allThreadsIn("T") {
			t.Error("it did not stay stopped")
		}
		sleeper.signal(syscall.SIGCONT)
		sleeper.expect("done ")
	})
}

// All work is posted while the daemon is stopped, and its timestamps give the order
// in which it was done. So the outcome does not depend on how processes are scheduled.
func TestManyBusyQueuePairsGetNoMoreThanOne(t *testing.T) {
	t.Parallel()
	const floodQPs, each = 32, 16
	d := startDaemon(t, "--direct=false")
	flooder, modest := openEnd(t, d.socket), openEnd(t, d.socket)
	t.Cleanup(func() { d.signal(syscall.SIGCONT) })
	qps := map[*end][]*verbs.QP{}
	for e, count := range map[*end]int{flooder: floodQPs, modest: 1} {
		var err error
		e.cq, err = e.dev.CreateCQ(verbs.CQInitAttr{CQE: floodQPs * each, Timestamps: true})
		check(t, err)
		for range count {
			qps[e] = append(qps[e], e.pair(e))
		}
	}
	d.stop()
	const size = regionSize / 2
	for e, own := range qps {
		for i := range each * len(own) {
			e.post(own[i%len(own)], verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{e.mr.SGE(0, size)}, Remote: e.mr.Remote().At(size)})
		}
	}
	d.signal(syscall.SIGCONT)

	var finished int64
	for range each {
		wc := modest.wait()
		check(t, wc.Err())
		finished = wc.Timestamp
	}
	var ahead int
	for range floodQPs * each {
		wc := flooder.wait()
		if check(t, wc.Err()); wc.Timestamp < finished {
			ahead++
		}
	}
	if ahead > 2*each {
		t.Errorf("the flooder had %d writes done while the other client had %d", ahead, each)
	}
}

func TestFloodOfControlCallsStarvesNobody(t *testing.T) {
	onBothDaemons(t, func(t *testing.T, d *daemon, _ bool) {
		flooder := openEnd(t, d.socket)
		for range 200 { // which makes a report costly
			flooder.pair(flooder)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var flood sync.WaitGroup
		defer flood.Wait()
		defer cancel()
		var calls atomic.Int64
		repeat := func(call func() error) {
			flood.Go(func() {
				for ; ctx.Err() == nil; calls.Add(1) {
					if err := call(); err != nil && !errors.Is(err, context.Canceled) {
						t.Errorf("the flooder got %v", err)
						return
					}
				}
			})
		}
		repeat(func() error { return errorOf(ctl.Inspect(ctx, d.socket)) })
		for range 2 * ctl.MaxOutstanding {
			repeat(func() error {
				cq, err := flooder.dev.CreateCQ(verbs.CQInitAttr{CQE: recvDepth})
				if err != nil {
					return err
				}
				return cq.Close()
			})
		}
		eventually(t, "the flood", func() bool { return calls.Load() > 1000 })
		wantProgress(t, newReceiver(openEnd(t, d.socket), false), d.socket)
		soFar := calls.Load()
		eventually(t, "the flood to go on", func() bool { return calls.Load() > soFar })
	})
}

func TestClientThatUnmapsARegionHarmsNobodyElse(t *testing.T) {
	t.Parallel()
	onBothDaemons(t, func(t *testing.T, d *daemon, _ bool) {
		r := newReceiver(openEnd(t, d.socket), false)
		careless := startPeer(t, r.end, d.socket, fixed)
		write := writeOf("x", careless.region.At(0))
		r.do(careless.qp, write)
		careless.ask("unmap")
		r.post(careless.qp, write)
		// The region keeps its pages only where the daemon can hear that they are unmapped.
		uffd, unwatched := sys.NewUserfaultfd()
		uffd.Close()
		if wc := r.wait(); (wc.Err() == nil) != (unwatched == nil) {
			t.Errorf("a write to unmapped memory gave %v (%v), and userfaultfd gives %v", wc.Status, careless.qp.Explain(), unwatched)
		}
		wantProgress(t, r, d.socket)
	})
}
