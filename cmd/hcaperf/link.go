package main

import (
	"context"
	"fmt"

	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

const (
	// inlineSize is the largest message that rides in its request.
	inlineSize = 64
	// latencyWindow is the depth of the queues in a test that has one message in flight.
	latencyWindow = 128
	// slotBytes bounds the buffers of the messages in flight, so that large ones stay in the cache.
	slotBytes = 4 << 20
)

// link is one end of a test's connection.
type link struct {
	ctx  context.Context
	test *test
	side side
	peer line

	qp             *verbs.QP
	sendCQ, recvCQ *verbs.CQ
	layout
	outbox, inbox, credits *verbs.MR
	theirs                 greeting
	crowded                bool // the daemon needs one of the cores

	window, signalEvery         uint64
	posted, signaled, completed uint64 // send requests
	done                        uint64 // iterations of earlier rounds

	wcs      [64]verbs.WC
	lists    [][1]verbs.SGE // for the inbox's slots
	receives []verbs.RecvWR // the same twice over, so that any run of them is one slice
}

type greeting struct {
	Endpoint               verbs.Endpoint
	Outbox, Inbox, Credits verbs.RemoteRegion
}

func connect(ctx context.Context, device *verbs.Device, o order, peer line) (*link, error) {
	l := &link{ctx: ctx, test: findTest(o.Job.Test), side: o.Side, peer: peer, window: latencyWindow, crowded: o.Job.Crowded}
	slots := 1
	if l.test.figure == bandwidth {
		l.window = uint64(o.Job.Window)
	}
	if l.test.slots {
		slots = min(o.Job.Window, max(2, slotBytes/o.Job.Size))
		l.window = uint64(slots)
	}
	l.layout, l.signalEvery = newLayout(o.Job.Size, slots), max(1, l.window/4)
	if err := l.create(device, o.Job.Heap); err != nil {
		return nil, err
	}
	l.fillOutbox()
	var err error
	if l.theirs, err = swap(peer, greeting{l.qp.Endpoint(), l.outbox.Remote(), l.inbox.Remote(), l.credits.Remote()}); err != nil {
		return nil, err
	}
	if err := l.qp.Connect(l.theirs.Endpoint, nil); err != nil {
		return nil, err
	}
	l.lists = make([][1]verbs.SGE, l.window)
	for i := range 2 * l.window {
		list := &l.lists[i%l.window]
		list[0] = l.inbox.SGE(l.offset(int(i%l.window)%slots), l.size)
		l.receives = append(l.receives, verbs.RecvWR{SGList: list[:]})
	}
	_, err = l.qp.PostRecv(l.receives[:l.window]...)
	return l, err
}

func (l *link) create(device *verbs.Device, heap bool) error {
	const access = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	for _, box := range []**verbs.MR{&l.outbox, &l.inbox} {
		if heap {
			*box, err = pd.RegMR(make([]byte, l.total()), verbs.MRAttr{Access: access})
		} else {
			*box, err = pd.AllocMR(l.total(), access)
		}
		if err != nil {
			return err
		}
	}
	if l.credits, err = pd.AllocMR(8, access); err != nil {
		return err
	}
	depth := int(l.window)
	for _, cq := range []**verbs.CQ{&l.sendCQ, &l.recvCQ} {
		if *cq, err = device.CreateCQ(verbs.CQInitAttr{CQE: depth}); err != nil {
			return err
		}
	}
	l.qp, err = pd.CreateQP(verbs.QPInitAttr{
		Type: verbs.RC, SendCQ: l.sendCQ, RecvCQ: l.recvCQ,
		Cap: verbs.QPCap{MaxSendWR: depth, MaxRecvWR: depth, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInlineData: inlineSize},
	})
	return err
}

// post posts one request, and signals often enough to keep the send queue moving.
// It takes a slice because that is what PostSend takes.
func (l *link) post(wr []verbs.SendWR, signaled bool) error {
	l.posted++
	wr[0].WRID, wr[0].Flags = l.posted, 0
	if signaled || l.posted-l.signaled >= l.signalEvery {
		wr[0].Flags, l.signaled = verbs.SendSignaled, l.posted
	}
	if _, err := l.qp.PostSend(wr...); err != nil {
		return err
	}
	// Making room now, while the message travels, keeps that off the next one's path.
	if l.posted-l.completed == l.window {
		return l.reap()
	}
	return nil
}

// reap waits for one or more send completions.
func (l *link) reap() error {
	wcs, err := l.wait(l.sendCQ)
	if err == nil {
		l.completed = wcs[len(wcs)-1].WRID
	}
	return err
}

// drain waits for all requests, of which the last must have been signaled.
func (l *link) drain() (err error) {
	for err == nil && l.completed < l.posted {
		err = l.reap()
	}
	return err
}

func (l *link) wait(cq *verbs.CQ) ([]verbs.WC, error) {
	n, err := cq.Wait(l.ctx, l.wcs[:])
	for i := range n {
		if l.wcs[i].Status != verbs.StatusSuccess {
			return nil, l.qp.Explain()
		}
	}
	return l.wcs[:n], err
}

// repost gives back n receives, of which the first was that of message number first.
func (l *link) repost(first uint64, n int) error {
	_, err := l.qp.PostRecv(l.receives[first%l.window:][:n]...)
	return err
}

// stall is called while memory has not yet changed as it should. Nothing can wake a
// process for that, so it never sleeps.
func (l *link) stall(pace *spin.Waiter) error {
	if pace.Again(l.crowded) {
		return nil
	}
	sys.Yield()
	n, err := l.sendCQ.Poll(l.wcs[:1])
	if n > 0 {
		if l.completed = l.wcs[0].WRID; l.wcs[0].Err() != nil {
			return l.qp.Explain()
		}
	}
	return err
}

func (l *link) checkLength(wc *verbs.WC) error {
	if wc.ByteLen != l.size {
		return fmt.Errorf("a message of %d B arrived with %d B", l.size, wc.ByteLen)
	}
	return nil
}
