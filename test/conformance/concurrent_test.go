//go:build linux

package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/softhca/softhca/verbs"
)

// together runs each function in a goroutine of its own, and fails on any error.
func (w *world) together(jobs ...func() error) {
	w.Helper()
	failures := make([]error, len(jobs))
	var group sync.WaitGroup
	for i, job := range jobs {
		group.Go(func() { failures[i] = job() })
	}
	group.Wait()
	w.ok(errors.Join(failures...))
}

// await is the form of Wait that any goroutine may use.
func (e *end) await() (verbs.WC, error) {
	var wc [1]verbs.WC
	if _, err := e.CQ.Wait(e.w.ctx, wc[:]); err != nil {
		return wc[0], err
	}
	return wc[0], wc[0].Err()
}

// push posts a request, once there is room for it.
func (e *end) push(wr verbs.SendWR) error {
	for e.w.ctx.Err() == nil {
		if _, err := e.QP.PostSend(wr); !errors.Is(err, verbs.ErrQueueFull) {
			return err
		}
		runtime.Gosched()
	}
	return e.w.ctx.Err()
}

// count enters requests that the model does not see.
func (e *end) count(wr verbs.SendWR, n int) { e.w.ledger[e.route(wr)] += uint64(n) }

// acceptMemory is for cases that check the bytes themselves.
func (w *world) acceptMemory() {
	copy(w.a.image, w.a.MR.Bytes())
	copy(w.b.image, w.b.MR.Bytes())
}

// relay has the ends take turns at a count that is plain Go memory. Only the
// message orders their accesses, so the race detector objects unless it sees that.
func relay(w *world, op verbs.Opcode, arrived func(e *end, turn uint64) error) {
	const turns, size = 40, 256
	var baton uint64
	player := func(e *end, turn uint64) func() error {
		wr := unsignaled(e.request(op, 0, size, size))
		e.count(wr, turns/2)
		e.store(size, make([]byte, size))
		for range turns / 2 {
			e.receive(e.MR.SGE(size, size))
		}
		return func() error {
			for out, in := e.MR.Bytes()[:size], e.MR.Bytes()[size:2*size]; turn < turns; turn += 2 {
				if turn > 0 {
					if err := arrived(e, turn); err != nil {
						return err
					}
					if baton != turn || bytes.Count(in[:size-8], []byte{byte(turn)}) != size-8 {
						return fmt.Errorf("turn %d has the baton at %d and the message %x", turn, baton, in)
					}
				}
				baton++
				copy(out, bytes.Repeat([]byte{byte(baton)}, size-8))
				e.MR.Store64(size-8, baton)
				if err := e.push(wr); err != nil {
					return err
				}
			}
			return nil
		}
	}
	w.together(player(w.a, 0), player(w.b, 1))
	w.ok(arrived(w.a, turns))
	w.acceptMemory()
}

func (e *end) awaitWord(off int, want uint64) error {
	for e.MR.Load64(off) != want && e.w.ctx.Err() == nil {
		runtime.Gosched()
	}
	return e.w.ctx.Err()
}

var concurrentCases = []testCase{
	{"a completion hands data over", setup{}, func(w *world, a, b *end) {
		relay(w, send, func(e *end, _ uint64) error { return errOf(e.await()) })
	}},
	{"the last word of a write hands data over", setup{}, func(w *world, a, b *end) {
		relay(w, write, func(e *end, turn uint64) error { return e.awaitWord(512-8, turn) })
	}},
	{"Store64 hands data to a reader", setup{}, func(w *world, a, b *end) {
		const ready = 7
		var plain int
		flag, data := a.request(read, 0, 8, 0), a.request(read, 8, 100, 8)
		fetch := func(wr verbs.SendWR) error {
			a.count(wr, 1)
			return errors.Join(a.push(wr), errOf(a.await()))
		}
		w.together(func() error {
			plain = ready
			b.store(8, noise()[:100])
			b.MR.Store64(0, ready)
			return nil
		}, func() (err error) {
			for err == nil && a.MR.Load64(0) != ready {
				err = fetch(flag)
			}
			if err = errors.Join(err, fetch(data)); err == nil && (plain != ready || !bytes.Equal(a.MR.Bytes()[8:108], noise()[:100])) {
				return errors.New("the flag came before its data")
			}
			return err
		})
		w.acceptMemory()
	}},
	{"many goroutines share a queue pair and a completion queue", setup{}, func(w *world, a, b *end) {
		const posters, each = 4, 100
		start, wr := b.MR.Load64(128), a.small(fetchAdd)
		a.count(wr, posters*each)
		var completions, tickets [posters * each]atomic.Int32
		var jobs []func() error
		for p := range posters {
			jobs = append(jobs, func() (err error) {
				for i := p * each; i < (p+1)*each && err == nil; i++ {
					wr := wr
					wr.WRID, wr.SGList = uint64(i), []verbs.SGE{a.MR.SGE(8*i, 8)}
					err = a.push(wr)
				}
				return err
			}, func() error {
				for range each {
					wc, err := a.await()
					if err != nil {
						return err
					}
					completions[wc.WRID].Add(1)
					tickets[(a.MR.Load64(8*int(wc.WRID))-start)%(posters*each)].Add(1)
				}
				return nil
			})
		}
		w.together(jobs...)
		for i := range completions {
			w.equal(fmt.Sprint("how often request and ticket ", i, " were seen"), [2]int32{completions[i].Load(), tickets[i].Load()}, [2]int32{1, 1})
		}
		w.equal("the sum", b.MR.Load64(128)-start, uint64(posters*each))
		w.acceptMemory()
	}},
	{"closing a queue pair under traffic", setup{host: private}, closing(func(a, _ *end) error {
		return errors.Join(a.QP.Close(), a.CQ.Close())
	}, os.ErrClosed)},
	{"closing a device under traffic", setup{host: private, finds: "left-open"},
		closing(func(a, _ *end) error { return a.Device.Close() }, os.ErrClosed)},
	{"closing the source under traffic", setup{host: private, finds: "region-in-use", mayEscape: true},
		closing(func(a, _ *end) error { return a.MR.Close() }, verbs.StatusLocProtErr)},
	{"closing the target under traffic", setup{host: private}, closing(func(_, b *end) error { return b.MR.Close() }, verbs.StatusRemAccessErr)},
	{"closing the peer's device under traffic", setup{host: private, tune: impatient, finds: "left-open"},
		closing(func(_, b *end) error { return b.Device.Close() }, verbs.StatusRetryExcErr)},
}

// closing closes something, twice at once, while goroutines post and wait.
func closing(closeIt func(a, b *end) error, want error) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		wr := a.request(write, 0, 32*kib, 0)
		var posted atomic.Uint64
		var over atomic.Bool
		var outcome error
		running := make(chan struct{})
		signal := sync.OnceFunc(func() { close(running) })
		poster := func() (err error) {
			for err == nil && !over.Load() {
				if _, err = a.QP.PostSend(wr); err == nil {
					posted.Add(1)
				} else if errors.Is(err, verbs.ErrQueueFull) {
					err = nil
				}
				runtime.Gosched()
			}
			if errors.Is(err, want) {
				return nil
			}
			return err
		}
		closer := func() error {
			<-running
			return closeIt(a, b)
		}
		w.together(poster, poster, closer, closer, func() error {
			for outcome == nil {
				_, outcome = a.await()
				signal()
			}
			over.Store(true)
			return nil
		})
		if w.lane.lossy && errors.Is(want, verbs.StatusRemAccessErr) && errors.Is(outcome, verbs.StatusRetryExcErr) {
			w.is(b.QP.Explain(), want) // its NAK was lost
		} else {
			w.is(outcome, want)
		}
		a.count(wr, 1)
		w.ledger[perhaps] += posted.Load() - 1
		// Neither end may be touched now, so the final check gets two new ones.
		w.a, w.b = w.newEnd(a.host, a.host.Open(""), false, 0), w.newEnd(b.host, b.host.Open(""), false, 0)
	}
}
