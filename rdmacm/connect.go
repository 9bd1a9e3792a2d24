package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// ConnParam is what one end asks of a connection (struct rdma_conn_param). Zero means
// zero, so start from DefaultConnParam.
type ConnParam struct {
	_ [0]func()
	// PrivateData arrives padded with zeros to the most that its message holds: 56 bytes
	// from Connect and 196 from Accept, or in the UDP port space 180 and 136.
	PrivateData []byte
	// ResponderResources is how many reads and atomics the peer may have in flight, and
	// InitiatorDepth how many this end may. The figures of Accept hold for both ends.
	ResponderResources, InitiatorDepth int
	// RetryCount is that of both queue pairs, and Accept ignores it. RNRRetryCount is that of the peer's.
	RetryCount, RNRRetryCount int
	// FlowControl tells the peer that this end's adapter has end-to-end flow control. It changes nothing here.
	FlowControl bool
	// SRQ says, in [ID.PeerParam], that the peer's queue pair has a shared receive queue. Connect and Accept ignore it.
	SRQ bool
	// QP lets one UD queue pair serve many look-ups: Accept answers with it, in place of the
	// identifier's own (qp_num). It must be active with [QKey], and stays the caller's.
	QP *verbs.QP
}

// DefaultConnParam returns what Connect and Accept use for nil: the most of everything.
func DefaultConnParam() *ConnParam {
	most := verbs.DefaultConnectConfig()
	return &ConnParam{
		ResponderResources: most.MaxDestRdAtomic, InitiatorDepth: most.MaxRdAtomic, RetryCount: most.RetryCount, RNRRetryCount: most.RNRRetry,
		FlowControl: true,
	}
}

func unpackParam(p *ctl.CMParam) ConnParam {
	return ConnParam{
		PrivateData: p.PrivateData(), ResponderResources: int(p.ResponderResources), InitiatorDepth: int(p.InitiatorDepth),
		RetryCount: int(p.RetryCount), RNRRetryCount: int(p.RNRRetryCount), FlowControl: p.FlowControl, SRQ: p.SRQ,
	}
}

// PeerParam returns what the peer gave to Connect or Accept. As in C, the two depths are
// swapped, so that they are what this end would answer.
func (id *ID) PeerParam() ConnParam {
	id.mu.Lock()
	defer id.mu.Unlock()
	p := id.peer
	p.PrivateData = slices.Clone(p.PrivateData)
	return p
}

func (id *ID) offer(op ctl.Op, p *ConnParam) error {
	request := ctl.CMOffer{ID: id.handle, AckTimeout: uint8(id.config.AckTimeout), Param: ctl.CMParam{
		ResponderResources: int64(p.ResponderResources), InitiatorDepth: int64(p.InitiatorDepth),
		RetryCount: int64(p.RetryCount), RNRRetryCount: int64(p.RNRRetryCount), FlowControl: p.FlowControl,
	}}
	request.Param.SetPrivate(p.PrivateData)
	err := id.change(func() error {
		if err := id.Err(); err != nil {
			return err
		}
		if err := id.checkLent(op, p.QP); err != nil {
			return err
		}
		if qp := cmp.Or(p.QP, id.qp); qp != nil {
			request.Param.QPN = qp.Num()
		}
		return id.call(op, request)
	})
	if errors.Is(err, syscall.ECONNABORTED) { // the event that says more is on its way
		<-id.done
		return id.Err()
	}
	return err
}

// Connect connects the queue pair, and returns once it is in RTS (rdma_connect). If the peer
// refuses, the error is a [*RejectError]. If ctx ends first, the attempt is withdrawn.
// An attempt that fails leaves the queue pair in ERR, with its receives flushed.
//
// In the UDP port space it needs no queue pair, and looks up the peer's: see [ID.Destination].
func (id *ID) Connect(ctx context.Context, p *ConnParam) error {
	if p == nil {
		p = DefaultConnParam()
	}
	return failed(id.establish(ctx, ctl.OpCMConnect, p, "accept or reject"), "connect to %v", id.RemoteAddr())
}

// Accept answers a request from [Listener.GetRequest], and returns once the connection is
// established (rdma_accept). Receives can complete before that. With nil it grants the depths that were asked for.
//
// In the UDP port space it tells the peer of the queue pair, and returns at once.
func (id *ID) Accept(ctx context.Context, p *ConnParam) error {
	if p == nil {
		asked := id.PeerParam()
		p = DefaultConnParam()
		p.ResponderResources, p.InitiatorDepth = min(p.ResponderResources, asked.ResponderResources), min(p.InitiatorDepth, asked.InitiatorDepth)
	}
	if id.config.PortSpace == UDP {
		return failed(id.offer(ctl.OpCMAccept, p), "accept %v", id.RemoteAddr())
	}
	return failed(id.establish(ctx, ctl.OpCMAccept, p, "confirm the connection"), "accept %v", id.RemoteAddr())
}

func (id *ID) establish(ctx context.Context, op ctl.Op, p *ConnParam, awaited string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := id.offer(op, p); err != nil {
		return err
	}
	select {
	case <-id.established:
	case <-id.done:
		if !isClosed(id.established) {
			id.withdraw(id.Err()) // the peer may still wait for this end's confirmation
			return id.Err()
		}
	case <-ctx.Done():
		err := gaveUp(ctx, awaited)
		id.withdraw(err)
		return err
	}
	return nil
}

// gaveUp returns the error of a context that has ended, with what the peer had yet to do.
func gaveUp(ctx context.Context, awaited string) error {
	return fmt.Errorf("%w while waiting for the peer to %s", ctx.Err(), awaited)
}

var errRejectedHere = errs.New(syscall.ECONNREFUSED, "this end has rejected the request")

// Reject refuses a request, with up to 148 bytes of private data (rdma_reject); 136 in the UDP port space.
func (id *ID) Reject(privateData []byte) error {
	err := id.offer(ctl.OpCMReject, &ConnParam{PrivateData: privateData})
	if err == nil {
		id.abort(errRejectedHere)
	}
	return failed(err, "reject %v", id.RemoteAddr())
}

var errNoConnections = errs.Invalid("the UDP port space has no connections")

// Disconnect flushes the queue pair's work, and ends the connection (rdma_disconnect). Unless the peer
// was first, it waits for that to disconnect too, or close. Without an answer it fails, at the
// latest with ETIMEDOUT after the daemon's --cm-timeout, and the connection has ended all the same.
//
// Before the connection is up, it withdraws the attempt or rejects the request, and returns at once.
func (id *ID) Disconnect(ctx context.Context) error {
	early := !isClosed(id.established) && id.Err() == nil
	err := id.change(func() error {
		if id.config.PortSpace == UDP {
			return errNoConnections
		}
		return id.call(ctl.OpCMDisconnect, ctl.Handle{Handle: id.handle})
	})
	if err == nil && early {
		id.withdraw(errs.New(ErrDisconnected, "this end disconnected before the connection was up"))
	} else if err == nil {
		select {
		case <-id.done:
			if err = id.Err(); isOrderly(err) {
				err = nil
			}
		case <-ctx.Done():
			err = gaveUp(ctx, "disconnect too, or close")
		}
	}
	return failed(err, "disconnect from %v", id.RemoteAddr())
}

// AwaitTimewait waits until half a second after both ends have disconnected (RDMA_CM_EVENT_TIMEWAIT_EXIT),
// when no packet of the connection is left on its way. Only a program that reuses the queue pair needs it.
func (id *ID) AwaitTimewait(ctx context.Context) error {
	const doing = "await the end of timewait"
	if id.config.PortSpace == UDP {
		return failed(errNoConnections, doing)
	}
	select {
	case <-id.over:
		return failed(id.aborted, doing)
	case <-ctx.Done():
		return ctx.Err()
	}
}
