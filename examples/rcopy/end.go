package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

const (
	// depth has room for a message about each slot, and for the checksum.
	depth = slots + 1
	// Only a request that fails reveals a machine that has gone, so an end that waits for its peer sends one this often.
	probeEvery = 2 * time.Second
	// patience ends the wait for a peer that is there, and does nothing.
	patience = time.Minute
)

// end is one side of a connection.
type end struct {
	id             *rdmacm.ID
	pd             *verbs.PD
	qp             *verbs.QP
	sendCQ, recvCQ *verbs.CQ
	data           *verbs.MR // the slots
	inbox          *verbs.MR // for the peer's checksum, the only message that has bytes
	sending        int       // requests whose completions have not been taken
}

// newEnd makes the queue pair and posts its receives, which must come before Connect or Accept.
func newEnd(id *rdmacm.ID, dataAccess verbs.Access) (*end, error) {
	e, device := &end{id: id}, id.Device()
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	e.pd = pd
	if e.data, err = pd.AllocMR(slots*slotSize, dataAccess); err != nil {
		return nil, err
	}
	if e.inbox, err = pd.AllocMR(sha256.Size, verbs.AccessLocalWrite); err != nil {
		return nil, err
	}
	for _, cq := range []**verbs.CQ{&e.sendCQ, &e.recvCQ} {
		if *cq, err = device.CreateCQ(verbs.CQInitAttr{CQE: depth}); err != nil {
			return nil, err
		}
	}
	e.qp, err = id.CreateQP(pd, verbs.QPInitAttr{
		SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SignalAll: true,
		Cap: verbs.QPCap{MaxSendWR: depth, MaxRecvWR: depth, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInlineData: sha256.Size},
	})
	for i := 0; err == nil && i < depth; i++ {
		err = e.postReceive()
	}
	return e, err
}

// close disconnects first, which also closes the queue pair that uses all the rest.
func (e *end) close() {
	for _, object := range []io.Closer{e.id, e.sendCQ, e.recvCQ, e.data, e.inbox, e.pd} {
		_ = object.Close()
	}
}

func (e *end) postReceive() error {
	_, err := e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.inbox.SGE(0, sha256.Size)}})
	return err
}

// whileConnected returns a context that also ends when the peer disconnects or dies.
func (e *end) whileConnected(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		<-e.id.Done()
		err := e.id.Err() // it may also be this end's daemon that has gone
		if errors.Is(err, rdmacm.ErrDisconnected) {
			err = fmt.Errorf("%v has hung up; see what it says (%w)", e.id.RemoteAddr(), err)
		}
		cancel(err)
	}()
	return ctx
}

func (e *end) post(ctx context.Context, wr verbs.SendWR) error {
	if err := e.settle(ctx, depth-1); err != nil {
		return err
	}
	e.sending++
	_, err := e.qp.PostSend(wr)
	return err
}

// settle waits until at most some requests are in flight.
func (e *end) settle(ctx context.Context, most int) error {
	for ; e.sending > most; e.sending-- {
		if _, err := e.wait(ctx, e.sendCQ, patience); err != nil {
			return err
		}
	}
	return nil
}

// expect waits for the peer's next message, which must be of the given kind and length.
func (e *end) expect(ctx context.Context, opcode verbs.WCOpcode, length int) error {
	wc, err := e.nextMessage(ctx)
	if err != nil {
		return err
	}
	if wc.Opcode != opcode || wc.ByteLen != length {
		return fmt.Errorf("got a %v of %d B, in place of a %v of %d B", wc.Opcode, wc.ByteLen, opcode, length)
	}
	return e.postReceive()
}

var errSilence = errors.New("the peer has been silent for a minute")

// nextMessage probes with empty writes while it waits. If one fails, the receives are flushed too.
func (e *end) nextMessage(ctx context.Context) (*verbs.WC, error) {
	for range patience / probeEvery {
		if wc, err := e.wait(ctx, e.recvCQ, probeEvery); !errors.Is(err, errSilence) {
			return wc, err
		}
		if err := e.post(ctx, verbs.SendWR{Opcode: verbs.OpRDMAWrite}); err != nil {
			return nil, err
		}
	}
	return nil, errSilence
}

func (e *end) wait(ctx context.Context, cq *verbs.CQ, limit time.Duration) (*verbs.WC, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errSilence)
	defer cancel()
	wcs := make([]verbs.WC, 1)
	if ctx.Err() != nil { // Wait looks at it only when there is nothing to take
		return nil, context.Cause(ctx)
	}
	switch _, err := cq.Wait(ctx, wcs); {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, err
	case wcs[0].Err() != nil:
		return nil, fmt.Errorf("the connection has failed: %w", e.qp.Explain())
	}
	return &wcs[0], nil
}
