package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/verbs"
)

const (
	regionSize = 1 << 20
	cqe        = 256
)

// cluster is a daemon with a fabric. After a failure its methods do nothing, and close returns that.
type cluster struct {
	ctx     context.Context
	host    *hca.Daemon
	devices []*verbs.Device
	err     error
}

type end struct {
	device *verbs.Device
	cq     *verbs.CQ
	qp     *verbs.QP
	mr     *verbs.MR
	peer   *end
}

func start(ctx context.Context, preset string, slowdown int) *cluster {
	c := &cluster{ctx: ctx}
	logger := slog.Default()
	if slowdown == 1 { // it is meant to fall behind
		logger = nil
	}
	c.host, c.err = hca.Start(&hca.Config{Fabric: preset, Slowdown: slowdown, Logger: logger})
	return c
}

func (c *cluster) do(step func() error) {
	if c.err == nil {
		c.err = step()
	}
}

func (c *cluster) close() error {
	for _, d := range c.devices {
		_ = d.Close() // it cannot fail
	}
	if c.host != nil {
		_ = c.host.Close() // only its socket could stay behind
	}
	return c.err
}

func (c *cluster) status() (s fabric.Status) {
	c.do(func() error { return ctl.Ask(c.ctx, c.host.Socket(), ctl.OpFabric, nil, &s) })
	return s
}

func (c *cluster) end(host int) *end {
	e := new(end)
	c.do(func() (err error) {
		if e.device, err = verbs.Open(c.ctx, "", &verbs.Config{Socket: c.host.Socket(), Host: fmt.Sprint("host", host)}); err != nil {
			return err
		}
		c.devices = append(c.devices, e.device)
		pd, err := e.device.AllocPD()
		if err != nil {
			return err
		}
		if e.mr, err = pd.AllocMR(regionSize, verbs.AccessLocalWrite|verbs.AccessRemoteWrite); err != nil {
			return err
		}
		if e.cq, err = e.device.CreateCQ(verbs.CQInitAttr{CQE: cqe, Timestamps: true}); err != nil {
			return err
		}
		e.qp, err = pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq})
		return err
	})
	return e
}

// connect returns the end on host from of a new connection.
func (c *cluster) connect(from, to, level int) *end {
	a, b := c.end(from), c.end(to)
	a.peer, b.peer = b, a
	cfg := verbs.DefaultConnectConfig()
	cfg.SL = uint8(level)
	c.do(func() error { return a.qp.Connect(b.qp.Endpoint(), cfg) })
	c.do(func() error { return b.qp.Connect(a.qp.Endpoint(), cfg) })
	return a
}

func (c *cluster) post(e *end, op verbs.Opcode, flags verbs.SendFlags, size, count int) {
	c.do(func() error {
		wrs := make([]verbs.SendWR, count)
		for i := range wrs {
			wrs[i] = verbs.SendWR{Opcode: op, Flags: flags, SGList: []verbs.SGE{e.mr.SGE(0, size)}, Remote: e.peer.mr.Remote().At(0)}
		}
		_, err := e.qp.PostSend(wrs...)
		return err
	})
}

// await returns the timestamps of an end's next completions.
func (c *cluster) await(e *end, count int) []int64 {
	times := make([]int64, count)
	for i := range times {
		c.do(func() error {
			var wc [1]verbs.WC
			if _, err := e.cq.Wait(c.ctx, wc[:]); err != nil {
				return err
			}
			times[i] = wc[0].Timestamp
			return wc[0].Err()
		})
	}
	return times
}
