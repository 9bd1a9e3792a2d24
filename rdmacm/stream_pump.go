package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

const probeEvery = 5 * time.Second

// A send request's WRID has its number in the low half, and above that the low half of flow.sent.
const sentShift = 32

// start runs the two goroutines of a connected stream. Both sleep while it is idle.
func (c *Conn) start() {
	c.readable.L, c.writable.L = &c.mu, &c.mu
	ctx, stop := context.WithCancelCause(context.Background())
	c.stop, c.stopped = stop, make(chan struct{})
	go c.watch(ctx)
	go c.pump(ctx)
}

// watch stops the pump when the peer has gone.
func (c *Conn) watch(ctx context.Context) {
	tick := time.NewTicker(probeEvery)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			c.probe()
		case <-c.id.Done():
			c.stop(c.id.Err())
			return
		case <-ctx.Done():
			return
		}
	}
}

// probe posts an empty write, which fails if the peer's daemon does not answer, and takes no receive.
// Most are unsignaled, and so wake neither end.
func (c *Conn) probe() {
	c.mu.Lock()
	defer c.mu.Unlock()
	wr := verbs.SendWR{Opcode: verbs.OpRDMAWrite, Remote: c.peerRing.At(0)}
	if c.posted-c.completed >= streamDepth/4 {
		wr.Flags = verbs.SendSignaled
	}
	if c.canPost() {
		c.post(&wr)
	}
}

func (c *Conn) canPost() bool { return c.broken == nil && c.posted-c.completed < streamDepth }

// flush posts the messages that are due. Bytes that must wait for credit then leave together.
func (c *Conn) flush() {
	for c.canPost() {
		at := c.flow.sent % ringSize
		length, imm, due := c.flow.next()
		if !due {
			return
		}
		c.post(&verbs.SendWR{
			Opcode: verbs.OpRDMAWriteWithImm, Flags: verbs.SendSignaled, Imm: imm,
			SGList: []verbs.SGE{c.outbox.SGE(int(at), length)}, Remote: c.peerRing.At(at),
		})
		c.lastMessage = c.posted
	}
}

func (c *Conn) post(wr *verbs.SendWR) {
	c.posted++
	wr.WRID = c.flow.sent<<sentShift | uint64(c.posted)
	if _, err := c.qp.PostSend(*wr); err != nil {
		c.stop(err)
	}
}

// pump takes in completions, whether or not the program reads, until the connection ends.
func (c *Conn) pump(ctx context.Context) {
	defer close(c.stopped)
	var wcs [2 * streamDepth]verbs.WC
	var why error
	for why == nil {
		n, err := c.cq.Wait(ctx, wcs[:])
		// Wait looks at ctx only when it has nothing else to do, which a peer could prevent.
		why = cmp.Or(c.digest(wcs[:n]), context.Cause(ctx), err)
	}
	// The peer's last messages may lie behind the news that it has gone.
	if !errors.Is(why, syscall.EPROTO) {
		n, _ := c.cq.Poll(wcs[:])
		_ = c.digest(wcs[:n]) // the first reason stands
	}
	c.stop(why)
	c.breakOff(why)
}

func (c *Conn) digest(wcs []verbs.WC) (failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f, receives := &c.flow, 0
	defer c.writable.Broadcast()
	defer c.readable.Broadcast()
	for i := range wcs {
		switch wc := &wcs[i]; {
		case wc.Status != verbs.StatusSuccess:
			failure = cmp.Or(failure, wc.Err())
		case wc.Opcode == verbs.WCRDMAWrite:
			c.completed = uint32(wc.WRID)
			f.acked += uint64(uint32(wc.WRID>>sentShift) - uint32(f.acked))
		case wc.Opcode != verbs.WCRecvRDMAWithImm:
			return violation("sent a message that is no RDMA write")
		default:
			if err := f.take(wc.ByteLen, wc.Imm); err != nil {
				return err
			}
			receives++
		}
	}
	if receives > 0 {
		if _, err := c.qp.PostRecv(emptyReceives[:receives]...); err != nil {
			return cmp.Or(failure, err)
		}
	}
	c.flush()
	return failure
}

// breakOff ends the connection, which the peer waits for. What has arrived can still be read.
func (c *Conn) breakOff(why error) {
	if _, failedRequest := errors.AsType[verbs.Status](why); failedRequest {
		why = errs.New(errors.Join(syscall.ECONNRESET, why), "the connection is lost: %v", cmp.Or(c.qp.Explain(), why))
	}
	disconnected := errors.Is(c.id.Err(), ErrDisconnected)
	c.mu.Lock()
	if c.broken = why; disconnected && !errors.Is(why, syscall.EPROTO) {
		c.broken = errPeerGone
	}
	c.readable.Broadcast()
	c.writable.Broadcast()
	c.mu.Unlock()
	_ = c.id.Close() // if the queue pair stays, Close fails on its queues
}
