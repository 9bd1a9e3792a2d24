package rdmacm

import (
	"errors"
	"os"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// streamQueues are the verbs objects of a stream. It has a protection domain of its own, so
// that its peer can reach nothing but the inbox.
type streamQueues struct {
	pd            *verbs.PD
	cq            *verbs.CQ
	inbox, outbox *verbs.MR
	qp            *verbs.QP // the identifier's
}

// emptyReceives have no buffers, since data comes by RDMA write.
var emptyReceives [streamDepth]verbs.RecvWR

func (q *streamQueues) open(id *ID) (err error) {
	if q.pd, err = id.Device().AllocPD(); err != nil {
		return err
	}
	if q.cq, err = id.Device().CreateCQ(verbs.CQInitAttr{CQE: 2 * streamDepth}); err != nil {
		return err
	}
	if q.inbox, err = q.pd.AllocMR(ringSize, verbs.AccessLocalWrite|verbs.AccessRemoteWrite); err != nil {
		return err
	}
	if q.outbox, err = q.pd.AllocMR(ringSize, 0); err != nil {
		return err
	}
	sizes := verbs.QPCap{MaxSendWR: streamDepth, MaxRecvWR: streamDepth, MaxSendSGE: 1}
	if q.qp, err = id.CreateQP(q.pd, verbs.QPInitAttr{SendCQ: q.cq, RecvCQ: q.cq, Cap: sizes}); err != nil {
		return err
	}
	_, err = q.qp.PostRecv(emptyReceives[:]...)
	return err
}

var errDeviceClosed = errs.New(syscall.EBADF, "the stream's device is closed; close streams before their Config.Device")

// checkMapped keeps a program that has closed the device, and so unmapped the rings, from crashing on them.
func (q *streamQueues) checkMapped() error {
	if _, err := q.cq.Poll(nil); err != nil && errors.Is(err, os.ErrClosed) {
		return errDeviceClosed
	}
	return nil
}

// closeQueues releases whatever open has made, once the queue pair is closed.
func (q *streamQueues) closeQueues() (err error) {
	for _, mr := range []*verbs.MR{q.inbox, q.outbox} {
		if mr != nil {
			err = errors.Join(err, mr.Close())
		}
	}
	if q.cq != nil {
		err = errors.Join(err, q.cq.Close())
	}
	if q.pd != nil {
		err = errors.Join(err, q.pd.Close())
	}
	return err
}
