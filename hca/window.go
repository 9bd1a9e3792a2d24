package hca

import (
	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
)

func (cl *client) allocMW(c *call, request ctl.AllocMW) error {
	pd, err := cl.pd(request.PD)
	if err != nil {
		return err
	}
	key, err := cl.registry.AllocWindow(pd.handle, request.Type)
	if err != nil {
		return err
	}
	cl.windows[key] = pd
	pd.windows++
	return c.reply(key)
}

// deallocMW takes the key that the window was made with.
func (cl *client) deallocMW(c *call, key ib.RKey) error {
	pd, err := lookup(cl.windows, "memory window", key)
	if err != nil {
		return err
	}
	cl.registry.FreeWindow(key)
	delete(cl.windows, key)
	pd.windows--
	return c.reply()
}

func (q *queuePair) Bind(b ring.Bind) error { return q.client.registry.Bind(q.memory(q.pd), b) }

func (q *queuePair) Invalidate(key ib.RKey) error {
	return q.client.registry.Invalidate(q.memory(q.pd), key)
}
