package main

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

const connections = 1000

// connectMany measures the microseconds for each of many connections between two hcads, made
// one after another and all kept. Both ends are in this process.
func connectMany(t *tools) (float64, error) {
	return withRoCEDaemon(func(t *tools, server *daemon, address netip.Addr) (float64, error) {
		return withRoCEDaemon(func(t *tools, client *daemon, _ netip.Addr) (float64, error) {
			ctx, cancel := context.WithCancelCause(t.ctx)
			defer cancel(nil)
			listener, err := rdmacm.Listen(ctx, netip.AddrPortFrom(address, 0).String(), &rdmacm.Config{Device: server.device})
			if err != nil {
				return 0, err
			}
			defer listener.Close()
			resolve := func(ctx context.Context) (*rdmacm.ID, error) {
				return rdmacm.Resolve(ctx, listener.Addr().String(), &rdmacm.Config{Device: client.device})
			}
			start, sides := time.Now(), make(chan []*rdmacm.ID)
			go func() { sides <- establish(ctx, cancel, server.device, listener.GetRequest, (*rdmacm.ID).Accept) }()
			go func() { sides <- establish(ctx, cancel, client.device, resolve, (*rdmacm.ID).Connect) }()
			ids := append(<-sides, <-sides...)
			took, err := time.Since(start), context.Cause(ctx)
			for _, id := range ids {
				err = errors.Join(err, id.Close())
			}
			return took.Seconds() * 1e6 / connections, err
		})(t)
	})(t)
}

// establish makes one side of every connection, or fails both sides.
func establish(ctx context.Context, fail context.CancelCauseFunc, device *verbs.Device,
	begin func(context.Context) (*rdmacm.ID, error), finish func(*rdmacm.ID, context.Context, *rdmacm.ConnParam) error,
) (ids []*rdmacm.ID) {
	pd, errPD := device.AllocPD()
	cq, errCQ := device.CreateCQ(verbs.CQInitAttr{CQE: 1})
	err := errors.Join(errPD, errCQ)
	for err == nil && len(ids) < connections {
		var id *rdmacm.ID
		if id, err = begin(ctx); err != nil {
			break
		}
		ids = append(ids, id)
		if _, err = id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq}); err == nil {
			err = finish(id, ctx, nil)
		}
	}
	if err != nil {
		fail(err)
	}
	return ids
}
