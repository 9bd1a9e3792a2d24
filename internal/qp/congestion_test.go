//go:build linux

package qp_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

// These are in bytes.
const (
	smallestWindow, firstWindow, largestWindow = 16 << 10, 120 << 10, 2 << 20
	chunk                                      = 128 << 10
)

func newNetworkPair(t testing.TB, size int, pathMTU ib.MTU, attr func(a *ib.QPAttr)) *pair {
	return newPair(t, options{network: true, burst: 1 << 20, size: size, attr: func(a, b *ib.QPAttr) {
		if a.PathMTU, b.PathMTU = pathMTU, pathMTU; attr != nil {
			attr(a)
		}
	}})
}

// roundTrip lets a send all that it will, and b answer. It returns how many bytes a sent.
func (p *pair) roundTrip() (sent int) {
	before := p.a.Stats().BytesSent
	p.emit()
	sent = int(p.a.Stats().BytesSent - before)
	p.now += 100 * time.Microsecond
	p.deliverAll()
	p.emit()
	p.deliverAll()
	return sent
}

// stream posts many writes of a whole region.
func (p *pair) stream(count int) {
	for range count {
		p.post(ib.OpRDMAWrite, 0, len(p.a.mem))
	}
}

func TestWindowDoublesUpToItsBound(t *testing.T) {
	p := newNetworkPair(t, 1<<20, ib.MTU4096, nil)
	p.stream(12)
	for _, window := range []int{firstWindow, 2 * firstWindow, 4 * firstWindow, 8 * firstWindow, 16 * firstWindow, largestWindow, largestWindow} {
		// A remainder that is less than a batch waits.
		if sent := p.roundTrip(); sent > window || sent < window*3/4 {
			t.Fatalf("%d B were in flight, want nearly %d", sent, window)
		}
	}
}

func TestUnusedWindowDoesNotGrow(t *testing.T) {
	p := newNetworkPair(t, 1<<20, ib.MTU4096, nil)
	for range 200 {
		p.post(ib.OpRDMAWrite, 0, 4096)
		p.run()
	}
	p.stream(1)
	want(t, "bytes in flight", p.roundTrip(), firstWindow)
}

func TestWindowHalvesAtALossAndGrowsSlowly(t *testing.T) {
	p := newNetworkPair(t, 1<<20, ib.MTU4096, nil)
	p.stream(12)
	p.roundTrip()
	p.roundTrip()
	p.lose(fmt.Sprint("write.M:", 3*firstWindow/4096))
	before := p.roundTrip()
	after := p.roundTrip()
	want(t, "bytes in flight after the loss", after, before/2)
	for range 5 {
		p.roundTrip()
	}
	if later := p.roundTrip(); later <= after || later > before {
		t.Errorf("six round trips took the window from %d B to %d B", after, later)
	}
	want(t, "sequence errors", p.a.Stats().SequenceErrors, 1)
}

func TestWindowIsSmallestAfterSilence(t *testing.T) {
	p := newNetworkPair(t, 1<<20, ib.MTU1024, nil)
	p.stream(1)
	p.emit()
	p.flight = nil
	p.expire()
	want(t, "bytes in flight", p.roundTrip(), smallestWindow)
	want(t, "bytes in flight once those have arrived", p.roundTrip(), 2*smallestWindow)
}

// A full window in which no packet asked for an acknowledgement would wait for a timer.
func TestWindowNeverWaitsForATimer(t *testing.T) {
	for pathMTU := ib.MTU256; pathMTU <= ib.MTU4096; pathMTU++ {
		for losses := range 5 {
			t.Run(fmt.Sprintf("%v/%d losses", pathMTU, losses), func(t *testing.T) {
				p := newNetworkPair(t, 300<<10, pathMTU, func(a *ib.QPAttr) { a.Timeout = 0 })
				for i := range losses { // each halves the window
					p.lose(fmt.Sprint("write.F:", 2*i))
					p.post(ib.OpRDMAWrite, 0, 2*pathMTU.Bytes())
					p.run()
				}
				for _, n := range []int{smallestWindow - 1, smallestWindow + 1, 0, firstWindow, 1, chunk + 1, 300 << 10} {
					p.post(ib.OpRDMAWrite, 0, n)
					p.post(ib.OpRDMARead, 0, n)
					p.post(ib.OpFetchAdd, 0, 8)
				}
				for p.emit(); len(p.flight) > 0; p.emit() {
					p.deliver(p.flight[0])
					p.flight = p.flight[1:]
				}
				p.a.wantSent(make([]ib.Status, len(p.a.sends))...)
				want(t, "sequence errors", p.a.Stats().SequenceErrors, uint64(losses))
			})
		}
	}
}

func TestUnreliableSendersHaveNoWindow(t *testing.T) {
	p := newPair(t, options{kind: ib.UC, network: true, burst: 1 << 20, size: 4 * firstWindow})
	p.stream(1)
	want(t, "bytes sent at once", p.roundTrip(), 4*firstWindow)
	p.b.wantCopied(p.a, 4*firstWindow)
}

// wantReads checks a's read requests, each as "offset+length" in KiB.
func (p *pair) wantReads(requests ...string) {
	p.t.Helper()
	var got []string
	for _, f := range p.framesFrom(p.a) {
		if f.Opcode.Shape().Kind == wire.ReadRequest {
			got = append(got, fmt.Sprintf("%d+%d", (f.Remote.Addr-base)>>10, f.DMALength>>10))
		}
	}
	want(p.t, "read requests", fmt.Sprint(got), fmt.Sprint(requests))
}

func TestEachChunkOfAReadCountsAgainstMaxRdAtomic(t *testing.T) {
	for _, limit := range []int{1, 2} {
		p := newPair(t, options{network: true, burst: 1 << 20, size: 8 * chunk, attr: func(a, b *ib.QPAttr) {
			a.MaxRdAtomic, b.MaxDestRdAtomic = limit, limit
		}})
		p.post(ib.OpRDMARead, 0, 7*chunk+1024)
		most := 0
		for len(p.a.sent) == 0 {
			p.emit()
			most = max(most, len(p.flight))
			p.roundTrip()
		}
		want(t, "most requests in flight", most, limit)
		p.wantReads("0+128", "128+128", "256+128", "384+128", "512+128", "640+128", "768+128", "896+1")
		p.a.wantSent(ok)
		p.a.wantCopied(p.b, 7*chunk+1024)
	}
}

func TestLossInAChunkedRead(t *testing.T) {
	for lost, requests := range map[string][]string{
		"read:0":    {"0+128", "0+128", "128+128", "256+44"},
		"read:32":   {"0+128", "128+128", "128+128", "256+44"},
		"data.F:32": {"0+128", "128+128", "128+128", "256+44"},
		"data.M:40": {"0+128", "128+128", "160+96", "256+44"},
		"data.L:31": {"0+128", "124+4", "128+128", "256+44"},
		"data.L:74": {"0+128", "128+128", "256+44", "296+4"},
	} {
		t.Run(lost, func(t *testing.T) {
			p := newNetworkPair(t, 300<<10, ib.MTU4096, func(a *ib.QPAttr) { a.MaxRdAtomic = 1 })
			p.lose(lost)
			p.post(ib.OpRDMARead, 0, 300<<10)
			p.settle()
			p.wantReads(requests...)
			p.a.wantSent(ok)
			p.a.wantCopied(p.b, 300<<10)
		})
	}
}

func TestFenceWaitsForEveryChunk(t *testing.T) {
	p := newNetworkPair(t, 4*chunk, ib.MTU4096, nil)
	p.lose("data.L:95")
	p.post(ib.OpRDMARead, 0, 3*chunk)
	write := p.post(ib.OpRDMAWrite, 3*chunk, 4096)
	write.Flags, write.Remote.Addr = write.Flags|ib.SendFence, base+3*chunk-4096
	p.run()
	p.b.wantUntouched()
	p.settle()
	p.a.wantSent(ok, ok)
	p.a.wantCopied(p.b, 3*chunk)
}

func TestDrainingFinishesAMessageThatTheWindowHeldBack(t *testing.T) {
	for _, op := range []ib.Opcode{ib.OpRDMARead, ib.OpRDMAWrite} {
		t.Run(op.String(), func(t *testing.T) {
			p := newNetworkPair(t, 3*chunk, ib.MTU4096, func(a *ib.QPAttr) { a.MaxRdAtomic = 1 })
			p.lose("data.M:40", "write.M:40")
			p.post(op, 0, 3*chunk)
			p.post(op, 0, 8)
			p.emit()
			must(t, p.a.Modify(ib.QPAttr{State: ib.StateSQD, EnSQDAsyncNotify: true}, ib.AttrState|ib.AttrEnSQDAsyncNotify, anyPort))
			p.roundTrip()
			want(t, "draining after the first part", p.a.Attr().SQDraining, true)
			p.settle()
			p.a.wantSent(ok)
			p.a.wantEvents(ib.EventSQDrained)
			wantBytes(t, "the two regions", p.a.mem, p.b.mem)
			p.a.moveTo(ib.StateRTS)
			p.settle()
			p.a.wantSent(ok, ok)
		})
	}
}

// newProbingPair has heard from its peer.
func newProbingPair(t *testing.T, attr func(a *ib.QPAttr)) *pair {
	p := newNetworkPair(t, memSize, ib.MTU256, attr)
	p.post(ib.OpRDMAWrite, 0, 8)
	p.roundTrip()
	return p
}

func TestProbesUseNoRetries(t *testing.T) {
	p := newProbingPair(t, func(a *ib.QPAttr) { a.RetryCount = 0 })
	began := p.now
	p.lose("add:1", "old:1", "add:1")
	p.post(ib.OpFetchAdd, 8, 8)
	p.settle()
	p.a.wantSent(ok, ok)
	want(t, "the word", native.Uint64(p.b.mem[8:]), native.Uint64(p.b.before[8:])+1)
	want(t, "time taken", p.now-began, (2+4+8)*time.Millisecond)
	want(t, "probes", p.a.Stats().Probes, 3)
	want(t, "time-outs", p.a.Stats().Timeouts, 0)
}

func TestProbesNeverDelayTheTimeOut(t *testing.T) {
	for _, retries := range []int{0, 1, 7} {
		p := newProbingPair(t, func(a *ib.QPAttr) { a.RetryCount = retries })
		began, unprobed := p.now, firstDeadline(newNetworkPair(t, memSize, ib.MTU256, nil))
		p.fault = func(*frame) []*frame { return nil }
		p.post(ib.OpRDMAWrite, 0, 8)
		p.settle()
		p.a.wantFailure(ib.StatusRetryExcErr, errSilence.Error())
		want(t, "time to fail", p.now-began, time.Duration(retries+1)*unprobed)
		if probes := p.a.Stats().Probes; probes == 0 || probes > 6 {
			t.Errorf("with RetryCount %d there were %d probes", retries, probes)
		}
	}
}

func TestProbesFollowAnAnswerToARepeat(t *testing.T) {
	p := newNetworkPair(t, memSize, ib.MTU256, nil)
	p.lose("write:0", "write:1")
	for range 2 {
		p.post(ib.OpRDMAWrite, 0, 8)
		p.settle()
	}
	p.a.wantSent(ok, ok)
	want(t, "time-outs", p.a.Stats().Timeouts, 1)
}

// No repeated packet is timed, so probes that always came too soon would never learn better.
func TestProbesLearnThatAPathHasSlowed(t *testing.T) {
	p := newProbingPair(t, nil)
	slowly := func(requests int) (probes uint64) {
		before := p.a.Stats().Probes
		for range requests {
			p.post(ib.OpRDMAWrite, 0, 8)
			arrival := p.now + 10*time.Millisecond
			for p.emit(); p.a.Deadline() < arrival; p.emit() {
				p.expire()
			}
			p.now = arrival
			p.run()
		}
		return p.a.Stats().Probes - before
	}
	if slowly(10) == 0 {
		t.Error("there was no probe at first")
	}
	want(t, "probes later", slowly(10), 0)
}

// firstDeadline sends a request, and returns the deadline for it.
func firstDeadline(p *pair) time.Duration {
	p.post(ib.OpRDMAWrite, 0, 8)
	p.emit()
	return p.a.Deadline()
}

func TestNoProbesWithoutATimeOut(t *testing.T) {
	want(t, "deadline", firstDeadline(newProbingPair(t, func(a *ib.QPAttr) { a.Timeout = 0 })), 0)
}

func TestFirstRequestsWaitForTimeOutsThatDiffer(t *testing.T) {
	seen := map[time.Duration]bool{}
	for psn := range ib.PSN(64) {
		deadline := firstDeadline(newNetworkPair(t, memSize, ib.MTU256, func(a *ib.QPAttr) { a.SQPSN = psn }))
		if deadline < timeout || deadline >= timeout+timeout/8 || seen[deadline] {
			t.Errorf("from PSN %v the deadline is %v", psn, deadline)
		}
		seen[deadline] = true
	}
}

// Sixteen pairs share a queue that passes four packets in each tick, and drops what it cannot hold.
func TestSixteenSendersShareOneQueue(t *testing.T) {
	const senders, messages, size, tick = 16, 8, 512 << 10, 16 * time.Microsecond
	for _, op := range []ib.Opcode{ib.OpRDMAWrite, ib.OpRDMARead} {
		for room, waits := range map[int]int{48: 5, 1024: 0} {
			t.Run(fmt.Sprintf("%v/room for %d", op, room), func(t *testing.T) {
				var queue []*frame
				var pairs []*pair
				pairOf, dropped := map[*end]*pair{}, 0
				rng := rand.New(rand.NewPCG(1, 2))
				for range senders {
					psn := ib.PSN(rng.IntN(1 << 24))
					p := newPair(t, options{network: true, burst: 1 << 20, size: size, attr: func(a, b *ib.QPAttr) {
						a.PathMTU, b.PathMTU, a.SQPSN, b.RQPSN = ib.MTU4096, ib.MTU4096, psn, psn
					}})
					p.fault = func(f *frame) []*frame {
						if f.Length == 0 { // the other direction is idle
							return []*frame{f}
						}
						if len(queue) < room {
							queue = append(queue, f)
						} else {
							dropped++
						}
						return nil
					}
					for range messages {
						p.post(op, 0, size)
					}
					pairs, pairOf[p.a], pairOf[p.b] = append(pairs, p), p, p
				}
				ticks := 0
				for ; slices.ContainsFunc(pairs, func(p *pair) bool { return len(p.a.sent) < messages }); ticks++ {
					for _, p := range pairs {
						p.now += tick
						p.deliverAll()
						p.a.HandleTimeout(p.now)
						p.emit()
						p.log = nil
					}
					n := min(4, len(queue))
					for _, f := range queue[:n] {
						pairOf[f.from].deliver(f)
					}
					queue = queue[n:]
				}
				for _, p := range pairs {
					p.a.wantSent(make([]ib.Status, messages)...)
					wantBytes(t, "the two regions", p.a.mem, p.b.mem)
				}
				const fewest = senders * messages * size / 4096 / 4
				// At the short queue, most senders lose all of their first window, and wait for a time-out or a few.
				if most := fewest*5/4 + waits*int(timeout/tick); dropped == 0 || ticks > most {
					t.Errorf("it took %d ticks, want %d to %d; %d packets were dropped", ticks, fewest, most, dropped)
				}
			})
		}
	}
}
