package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/softhca/softhca/verbs"
)

const messageSize = 4096

// end is one end of a reliable connection, with one message in flight each way.
type end struct {
	pd             *verbs.PD
	qp             *verbs.QP
	sendCQ, recvCQ *verbs.CQ
	out, in        *verbs.MR
	received       []byte
}

func newEnd(dev *verbs.Device) (*end, error) {
	pd, err := dev.AllocPD()
	if err != nil {
		return nil, err
	}
	e := &end{pd: pd}
	if e.out, err = pd.AllocMR(messageSize, 0); err != nil {
		return nil, err
	}
	if e.in, err = pd.AllocMR(messageSize, verbs.AccessLocalWrite); err != nil {
		return nil, err
	}
	if e.sendCQ, err = dev.CreateCQ(verbs.CQInitAttr{CQE: 1}); err != nil {
		return nil, err
	}
	if e.recvCQ, err = dev.CreateCQ(verbs.CQInitAttr{CQE: 1}); err != nil {
		return nil, err
	}
	e.qp, err = pd.CreateQP(verbs.QPInitAttr{
		Type: verbs.RC, SendCQ: e.sendCQ, RecvCQ: e.recvCQ,
		Cap: verbs.QPCap{MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1},
	})
	return e, err
}

// close begins with the queue pair, which uses all the rest.
func (e *end) close() error {
	return errors.Join(e.qp.Close(), e.sendCQ.Close(), e.recvCQ.Close(), e.out.Close(), e.in.Close(), e.pd.Close())
}

func (e *end) connect(peer verbs.Endpoint) error {
	if err := e.qp.Connect(peer, nil); err != nil {
		return err
	}
	return e.postReceive()
}

func (e *end) postReceive() error {
	_, err := e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.in.SGE(0, messageSize)}})
	return err
}

func (e *end) send(ctx context.Context, message []byte) error {
	n := copy(e.out.Bytes(), message)
	if _, err := e.qp.PostSend(verbs.SendWR{
		Opcode: verbs.OpSend,
		Flags:  verbs.SendSignaled,
		SGList: []verbs.SGE{e.out.SGE(0, n)},
	}); err != nil {
		return err
	}
	_, err := e.wait(ctx, e.sendCQ)
	return err
}

// receive returns the next message, which is valid until the next call. It is a
// copy, because a buffer that has been posted again is the adapter's.
func (e *end) receive(ctx context.Context) ([]byte, error) {
	n, err := e.wait(ctx, e.recvCQ)
	if err != nil {
		return nil, err
	}
	e.received = append(e.received[:0], e.in.Bytes()[:n]...)
	return e.received, e.postReceive()
}

// wait returns the length in cq's next completion.
func (e *end) wait(ctx context.Context, cq *verbs.CQ) (int, error) {
	var wc [1]verbs.WC
	if _, err := cq.Wait(ctx, wc[:]); err != nil {
		return 0, cmp.Or(context.Cause(ctx), err)
	}
	if err := wc[0].Err(); err != nil {
		return 0, cmp.Or(e.qp.Explain(), err) // the status says what; Explain says why
	}
	return wc[0].ByteLen, nil
}
