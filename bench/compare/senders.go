package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

const (
	senders = 16
	// Each sender moves this many messages after as many again to warm up, with a few in flight.
	messagesEach = 32
	inFlight     = 4
	messageSize  = 1 << 20
)

// streamEnd is one end of a connection that moves the same message over and over.
type streamEnd struct {
	cq *verbs.CQ
	mr *verbs.MR
	qp *verbs.QP
}

func newStreamEnd(device *verbs.Device) (e streamEnd, err error) {
	pd, err := device.AllocPD()
	if err != nil {
		return e, err
	}
	if e.cq, err = device.CreateCQ(verbs.CQInitAttr{CQE: inFlight}); err != nil {
		return e, err
	}
	if e.mr, err = pd.AllocMR(messageSize, verbs.AccessLocalWrite|verbs.AccessRemoteWrite|verbs.AccessRemoteRead); err != nil {
		return e, err
	}
	e.qp, err = pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true})
	return e, err
}

// stream fails with the first request that does.
func (e streamEnd) stream(ctx context.Context, opcode verbs.Opcode, peer streamEnd) error {
	wr := verbs.SendWR{Opcode: opcode, SGList: []verbs.SGE{e.mr.SGE(0, messageSize)}, Remote: peer.mr.Remote().At(0)}
	wc := make([]verbs.WC, 1)
	for posted, done := 0, 0; done < messagesEach; done++ {
		for ; posted < min(done+inFlight, messagesEach); posted++ {
			if _, err := e.qp.PostSend(wr); err != nil {
				return err
			}
		}
		if _, err := e.cq.Wait(ctx, wc); err != nil {
			return err
		}
		if wc[0].Err() != nil {
			return fmt.Errorf("a request has failed: %w", e.qp.Explain())
		}
	}
	return nil
}

// manyToOne measures the GB/s that reach one hcad from many hosts, which share this process.
// They write to it, or it reads from them.
func manyToOne(opcode verbs.Opcode) measure {
	return withRoCEDaemon(func(t *tools, receiver *daemon, _ netip.Addr) (float64, error) {
		var sources, sinks [senders]streamEnd
		for i := range senders {
			host, err := hca.Start(&hca.Config{Listen: []string{udp.RandomLoopback().String()}})
			if err != nil {
				return 0, err
			}
			defer host.Close()
			device, err := verbs.Open(t.ctx, "", &verbs.Config{Socket: host.Socket()})
			if err != nil {
				return 0, err
			}
			defer device.Close()
			if sources[i], sinks[i], err = connectEnds(device, receiver.device); err != nil {
				return 0, err
			}
		}
		round := func() (time.Duration, error) {
			for i := range senders {
				rand.Read(sources[i].mr.Bytes())
			}
			start, outcomes := time.Now(), make(chan error)
			for i := range senders {
				active, passive := sources[i], sinks[i]
				if opcode == verbs.OpRDMARead {
					active, passive = passive, active
				}
				go func() { outcomes <- active.stream(t.ctx, opcode, passive) }()
			}
			var err error
			for range senders {
				err = errors.Join(err, <-outcomes)
			}
			return time.Since(start), err
		}
		_, err := round()
		if err != nil {
			return 0, err
		}
		took, err := round()
		for i := 0; err == nil && i < senders; i++ {
			if !bytes.Equal(sources[i].mr.Bytes(), sinks[i].mr.Bytes()) {
				err = fmt.Errorf("the data of sender %d has arrived wrong", i)
			}
		}
		return senders * messagesEach * messageSize / took.Seconds() / 1e9, err
	})
}

func connectEnds(near, far *verbs.Device) (a, b streamEnd, err error) {
	if a, err = newStreamEnd(near); err != nil {
		return a, b, err
	}
	if b, err = newStreamEnd(far); err != nil {
		return a, b, err
	}
	return a, b, errors.Join(a.qp.Connect(b.qp.Endpoint(), nil), b.qp.Connect(a.qp.Endpoint(), nil))
}
