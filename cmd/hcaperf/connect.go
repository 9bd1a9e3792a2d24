package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/verbs"
)

const (
	allRights = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	qkey      = 0x11111111
	// creditsSize holds the count of credits, and after it room for a datagram's GRH.
	creditsSize = 128
)

type greeting struct {
	Endpoint               verbs.Endpoint
	Outbox, Inbox, Credits verbs.RemoteRegion
}

func connect(ctx context.Context, device *verbs.Device, port int, o order, peer line) (*link, error) {
	j := o.Job
	l := &link{ctx: ctx, test: findTest(j.Test), side: o.Side, peer: peer, device: device, port: port, remote: o.Remote, window: latencyWindow}
	if j.Crowded {
		l.habit = new(spin.Habit)
	}
	slots := 1
	if l.wcs = make([]verbs.WC, 1); l.test.figure == bandwidth {
		l.window, l.wcs = uint64(j.Window), make([]verbs.WC, 64)
	}
	if l.test.slots {
		slots = min(j.Window, max(2, slotBytes/j.Size))
		l.window = uint64(slots)
	}
	l.layout, l.signalEvery = newLayout(j.Size, slots), max(1, l.window/4)
	if l.list = 1; l.test.figure == bandwidth {
		l.list = min(uint64(j.PostList), l.signalEvery)
	}
	pd, err := device.AllocPD()
	if err != nil {
		return nil, err
	}
	l.pd = pd
	if err := l.register(pd, j.Heap); err != nil {
		return nil, err
	}
	l.fillOutbox()
	if err := l.createQueues(device, pd, j); err != nil {
		return nil, err
	}
	if l.theirs, err = swap(peer, greeting{l.qp.Endpoint(), l.outbox.Remote(), l.inbox.Remote(), l.credits.Remote()}); err != nil {
		return nil, err
	}
	if err := l.checkPeer(l.theirs.Endpoint); err != nil {
		return nil, err
	}
	if j.Type != verbs.RC && (l.qp.Endpoint().LID == 0 || j.Lossy) {
		l.watchForLoss(cluster.Stretch(lostAfter, device.Info().Slowdown) + 4*j.Transit)
	}
	if mtu := min(l.qp.Endpoint().MTU, l.theirs.Endpoint.MTU); j.Type == verbs.UD && j.Size > mtu.Bytes() {
		return nil, fmt.Errorf("a datagram of that size is over the port's MTU of %v", mtu)
	}
	if j.Type == verbs.UD {
		l.dest = verbs.UDDest{QPN: l.theirs.Endpoint.QPN, QKey: qkey}
		l.dest.AH, err = pd.CreateAH(l.theirs.Endpoint.AHAttr(l.port))
		err = errors.Join(err, l.qp.Activate(qkey))
	} else {
		err = l.qp.Connect(l.theirs.Endpoint, nil)
	}
	if err != nil {
		return nil, err
	}
	if err := l.addIdleQPs(pd, j.IdleQPs); err != nil {
		return nil, err
	}
	l.prepareReceives()
	if l.test.slots { // each round posts its own
		return l, nil
	}
	return l, l.repost(0, int(l.window))
}

// close gives back all that connect has made.
func (l *link) close() (err error) {
	all := []io.Closer{l.qp}
	for _, qp := range l.idle {
		all = append(all, qp)
	}
	if l.srq != nil {
		all = append(all, l.srq)
	}
	if all = append(all, l.sendCQ, l.recvCQ, l.outbox, l.inbox, l.credits); l.channel != nil {
		all = append(all, l.channel)
	}
	if l.dest.AH != nil {
		all = append(all, l.dest.AH)
	}
	for _, object := range append(all, l.pd) {
		err = errors.Join(err, object.Close())
	}
	return err
}

func (l *link) register(pd *verbs.PD, heap bool) (err error) {
	for _, box := range []**verbs.MR{&l.outbox, &l.inbox} {
		if heap {
			*box, err = pd.RegMR(make([]byte, l.total()), verbs.MRAttr{Access: allRights})
		} else {
			*box, err = pd.AllocMR(l.total(), allRights)
		}
		if err != nil {
			return err
		}
	}
	l.credits, err = pd.AllocMR(creditsSize, allRights)
	return err
}

func (l *link) createQueues(device *verbs.Device, pd *verbs.PD, j job) (err error) {
	depth, sges := int(l.window), 1
	if j.Type == verbs.UD {
		sges, l.grh = 2, verbs.GRHSize
	}
	if j.Events {
		if l.channel, err = device.CreateCompChannel(); err != nil {
			return err
		}
	}
	for _, cq := range []**verbs.CQ{&l.sendCQ, &l.recvCQ} {
		if *cq, err = device.CreateCQ(verbs.CQInitAttr{CQE: depth, Channel: l.channel}); err != nil {
			return err
		}
	}
	if j.SRQ {
		if l.srq, err = pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: depth, MaxSGE: sges}); err != nil {
			return err
		}
	}
	l.qp, err = l.createQP(pd, verbs.QPInitAttr{
		Type: j.Type, SendCQ: l.sendCQ, RecvCQ: l.recvCQ, SRQ: l.srq,
		Cap: verbs.QPCap{MaxSendWR: depth, MaxRecvWR: depth, MaxSendSGE: 1, MaxRecvSGE: sges, MaxInlineData: inlineSize},
	})
	return err
}

// createQP makes a queue pair on the link's port.
func (l *link) createQP(pd *verbs.PD, attr verbs.QPInitAttr) (*verbs.QP, error) {
	qp, err := pd.CreateQP(attr)
	if err != nil || l.port == 1 {
		return qp, err
	}
	mask := verbs.AttrAccessFlags
	if attr.Type == verbs.UD {
		mask = verbs.AttrQKey
	}
	return qp, qp.Modify(verbs.QPAttr{State: verbs.StateInit, Port: l.port}, verbs.AttrState|verbs.AttrPKeyIndex|verbs.AttrPort|mask)
}

func addressOf(e verbs.Endpoint) netip.Addr { return netip.AddrFrom16(e.GID).Unmap() }

// checkPeer keeps the other machine from aiming this one's packets at a third.
func (l *link) checkPeer(e verbs.Endpoint) error {
	own, named := l.qp.Endpoint(), addressOf(e)
	if l.remote.IsValid() && own.LID == 0 && e.GID != own.GID && named != l.remote {
		return fmt.Errorf("the other end is at %v, and names a queue pair at %v", l.remote, named)
	}
	return nil
}

func (l *link) prepareReceives() {
	for i := range int(l.window) {
		list := []verbs.SGE{l.inbox.SGE(l.offset(i%l.slots), l.size)}
		if l.grh > 0 {
			list = []verbs.SGE{l.credits.SGE(creditsSize-l.grh, l.grh), list[0]}
		}
		l.receives = append(l.receives, verbs.RecvWR{SGList: list})
	}
	l.receives = append(l.receives, l.receives...)
}

// addIdleQPs connects queue pairs that share the test's completion queues, and writes once on each.
func (l *link) addIdleQPs(pd *verbs.PD, n int) (err error) {
	qps, endpoints := make([]*verbs.QP, n), make([]verbs.Endpoint, n)
	for i := range qps {
		if qps[i], err = l.createQP(pd, verbs.QPInitAttr{Type: verbs.RC, SendCQ: l.sendCQ, RecvCQ: l.recvCQ}); err != nil {
			return err
		}
		endpoints[i] = qps[i].Endpoint()
	}
	l.idle = qps
	if endpoints, err = swap(l.peer, endpoints); err != nil {
		return err
	}
	if len(endpoints) != n {
		return fmt.Errorf("the other end has %d idle queue pairs, and should have %d", len(endpoints), n)
	}
	for i, qp := range qps {
		if err := l.checkPeer(endpoints[i]); err != nil {
			return err
		}
		if err := qp.Connect(endpoints[i], nil); err != nil {
			return err
		}
	}
	if _, err := swap(l.peer, "connected"); err != nil {
		return err
	}
	for _, qp := range qps {
		if _, err := qp.PostSend(verbs.SendWR{Opcode: verbs.OpRDMAWrite, Flags: verbs.SendSignaled}); err != nil {
			return err
		}
		if _, err := l.wait(l.sendCQ); err != nil {
			return err
		}
	}
	return nil
}
