package hca

import (
	"slices"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/rules"
)

// overtakingTime is how long a read waits at its responder, on the fabric's clock, while later requests execute.
const overtakingTime = 100 * time.Microsecond

// strictQP comes between a queue pair and its machine, which so has no branch for strict mode.
type strictQP struct {
	*queuePair
	signalAll bool

	sends, receives   postedQueue
	retired, released uint64 // sends before these are over, and may start
	held              bool
	inHand            map[*ib.SGE]*request
	receiving         *request
	landing           []ib.SGE // the list of the latest receive that was taken

	feedsSend, feedsRecv bool // it counts in the loads of its completion queues
	answerAt             timer
	answersDue           bool
}

// beStrict changes what q's machine is to be made with.
func (q *queuePair) beStrict(config *qp.Config, signalAll bool) {
	s := &strictQP{queuePair: q, signalAll: signalAll, inHand: map[*ib.SGE]*request{}}
	s.answerAt.fire = func() {
		s.answersDue = true
		q.client.adapter.schedule(q)
	}
	q.strict, config.Queues = s, s
	config.Memory, config.RecvMemory = strictMemory{q.memory(q.pd), s}, strictMemory{q.memory(q.recvPD()), s}
}

// clear forgets all requests, as the queue pair is reset or closed.
func (q *strictQP) clear() {
	s := q.client.strict
	s.endAll(&q.sends)
	s.endAll(&q.receives)
	s.end(q.receiving)
	q.stopFeeding()
	s.adapter.retries.set(&q.answerAt, 0)
	q.receiving, q.retired, q.released, q.answersDue = nil, 0, 0, false
}

func (q *strictQP) noteSends() {
	s, in := q.client.strict, &q.sends
	in.seen = max(in.seen, q.nextSend) // a flush does not wait
	q.retireFinished()
	for wr := new(ring.Request); !s.tired() && in.seen-q.retired < uint64(q.layout.SendDepth) && q.Send.Get(in.seen, wr); {
		r := &request{id: wr.WRID, opcode: wr.Opcode, qp: q}
		if op := rules.Of(wr.Opcode); op.Carries() || rules.Fetches(op.Kind) {
			r.list = slices.Clone(wr.SGList)
		}
		if s.holdSends(q); s.follow(r, in, q.memory(q.pd)) && wr.Flags&ib.SendSignaled != 0 {
			q.feedSend(r)
		}
	}
}

func (q *strictQP) noteReceives() {
	s, in := q.client.strict, &q.receives
	in.seen = max(in.seen, q.nextRecv) // nor does a message
	for wr := new(ring.Receive); !s.tired() && in.seen-q.nextRecv < uint64(q.layout.RecvDepth) && q.Recv.Get(in.seen, wr); {
		s.follow(&request{id: wr.WRID, list: slices.Clone(wr.SGList), qp: q}, in, q.memory(q.pd))
		q.feedRecv(wr.WRID)
	}
}

// retireFinished finds the sends that are over, of which the unsignaled give no other sign.
func (q *strictQP) retireFinished() {
	inHand, _ := q.machine.InHand()
	q.retire(q.nextSend - uint64(inHand))
}

func (q *strictQP) retire(end uint64) {
	for ; q.retired < end; q.retired++ {
		q.client.strict.end(q.sends.take(q.retired))
	}
}

func (q *strictQP) NextSend(wr *ring.Request) bool {
	q.retireFinished()
	if q.nextSend >= q.released && q.machine.State() < ib.StateSQE || !q.queuePair.NextSend(wr) {
		return false
	}
	if r := q.sends.requests[wr.Position]; r != nil && len(r.list) > 0 && slices.Equal(r.list, wr.SGList) {
		r.inHand = &wr.SGList[0]
		q.inHand[r.inHand] = r
	}
	return true
}

func (q *strictQP) NextRecv(wr *ring.Receive) bool {
	if !q.queuePair.NextRecv(wr) {
		return false
	}
	in := &q.receives
	if q.srq != nil {
		in = &q.srq.posted
		q.feedRecv(wr.WRID)
	}
	if q.receiving, q.landing = in.take(wr.Position), wr.SGList; q.receiving != nil {
		q.receiving.qp = q
	}
	return true
}

func (q *strictQP) CompleteSend(c ring.Completion) {
	q.retire(c.Position + 1)
	q.client.adapter.junk.Spoil(&c, false, false, false)
	q.queuePair.CompleteSend(c)
}

func (q *strictQP) CompleteRecv(c ring.Completion) {
	q.client.strict.end(q.receiving)
	q.receiving = nil
	datagram := q.kind == ib.UD && c.Status == ib.StatusSuccess
	switch {
	case !datagram:
	case ib.WCFlags(c.Flags)&ib.WCGRH == 0:
		q.spoilGRH(ib.GRHSize)
	case q.port.link != nil && q.port.address.Is4():
		q.spoilGRH(ib.GRHSize / 2) // the IPv4 header is in the second half
	}
	q.client.adapter.junk.Spoil(&c, true, datagram, datagram && q.port.link == nil)
	q.queuePair.CompleteRecv(c)
}

func (q *strictQP) spoilGRH(n uint64) {
	var junk [ib.GRHSize]byte
	q.client.adapter.junk.Fill(junk[:n])
	if spans, err := (strictMemory{q.memory(q.recvPD()), q}).Local(nil, q.landing, 0, n, ib.AccessLocalWrite); err == nil {
		_ = memreg.Copy(spans, []memreg.Span{memreg.Bytes(junk[:n])}) // an adapter need not write there at all
	}
}

// delaysAnswer reports whether q's responses must wait, so that unfenced requests overtake a read.
func (q *queuePair) delaysAnswer() bool { return q.strict != nil && q.strict.delaysAnswer() }

func (q *strictQP) delaysAnswer() bool {
	if !q.machine.OwesData() {
		q.answersDue = false
		return false
	}
	if a := q.client.adapter; !q.answersDue && q.answerAt.when == 0 {
		a.retries.set(&q.answerAt, a.clock+overtakingTime)
	}
	return !q.answersDue
}
