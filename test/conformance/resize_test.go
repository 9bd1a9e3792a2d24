//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/softhca/softhca/verbs"
)

var resizeCases = []testCase{
	{"contents and order are kept", setup{cqe: 5, finds: "small-cq"}, func(w *world, a, b *end) {
		for _, size := range []int{40, 7, 100} {
			fill(a, 2, 2)
			b.forget()
			w.is(a.CQ.Resize(3), syscall.EINVAL, "holds 4 completions")
			w.ok(a.CQ.Resize(size))
			w.equal("the depth", a.CQ.CQE(), size)
			fill(a, size/2-2, size-size/2-2)
			w.settle()
		}
		w.is(a.CQ.Resize(0), syscall.EINVAL, "CQE is 0")
	}},
	{"it comes after requests that were posted before it", setup{notInPackets: "their completions take a round trip"}, func(w *world, a, b *end) {
		for range 200 {
			a.post(a.small(write), a.small(write))
			w.is(a.CQ.Resize(1), syscall.EINVAL, "holds 2 completions")
			w.settle()
		}
	}},
	{"a queue that has shrunk overruns at its new depth", setup{finds: "small-cq"}, func(w *world, a, b *end) {
		everyOperation(a, b)
		w.ok(a.CQ.Resize(5))
		overrun(3, 3)(w, a, b)
	}},
	{"arming is kept", setup{unconnected: true}, func(w *world, a, b *end) {
		ch := b.notify()
		a.transfer(a.small(send))
		w.ok(b.CQ.ReqNotify(true))
		w.ok(b.CQ.Resize(64))
		a.transfer(a.small(send))
		ch.wantEvents(0)
		a.transfer(solicited(a.small(send)))
		ch.wantEvents(1)
	}},
	{"nothing is lost under traffic", setup{cqe: 64, finds: "small-cq", mayEscape: true}, func(w *world, a, b *end) {
		const messages, window = 640, 32
		var resizes atomic.Int32
		var over atomic.Bool
		w.together(func() error {
			defer over.Store(true)
			for first := uint64(0); first < messages || resizes.Load() < 10; first += window {
				w.ledger[byEither] += window
				for id := first; id < first+window; id++ {
					wr := verbs.SendWR{WRID: id, Opcode: send, Flags: verbs.SendSignaled}
					if err := errors.Join(b.postRecv(verbs.RecvWR{WRID: id}), a.push(wr)); err != nil {
						return err
					}
				}
				for i := range uint64(2 * window) {
					if wc, err := []*end{a, b}[i%2].await(); err != nil || wc.WRID != first+i/2 {
						return errors.Join(err, fmt.Errorf("completion %d came in place of %d", wc.WRID, first+i/2))
					}
				}
			}
			return nil
		}, func() (err error) {
			defer resizes.Add(10)
			for err == nil && !over.Load() {
				size := window + int(resizes.Add(1))*37%200
				err = errors.Join(a.CQ.Resize(size), b.CQ.Resize(size))
			}
			return err
		})
		w.settle()
		a.transfer(a.small(send))
	}},
	{"timestamps lie between the post and the poll, after a resize too", setup{unconnected: true, finds: "small-cq"}, func(w *world, a, b *end) {
		for _, e := range []*end{a, b} {
			e.CQ = e.newCQ(verbs.CQInitAttr{CQE: 4, Timestamps: true})
			e.QP = e.newQP(verbs.QPInitAttr{})
		}
		w.connect()
		for _, op := range []verbs.Opcode{send, writeImm} {
			b.stock(1)
			posted := a.Device.Now()
			a.post(a.small(op))
			for _, e := range []*end{a, b} {
				if stamp, polled := e.Wait().Timestamp, e.Device.Now(); stamp < posted || stamp > polled {
					w.Fatalf("the timestamp is %d, want %d to %d", stamp, posted, polled)
				}
				e.forget()
				w.ok(e.CQ.Resize(8))
			}
		}
	}},
}
