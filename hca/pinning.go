package hca

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/sys"
)

var moveSteps = map[ctl.MoveStep]func(*memreg.Pages, memreg.Move) error{
	ctl.MoveExpected: (*memreg.Pages).Expect,
	ctl.MoveMade:     (*memreg.Pages).Arrive,
	ctl.MoveNotMade:  (*memreg.Pages).Stay,
	ctl.MoveByCopy:   (*memreg.Pages).CopyTo,
	ctl.MoveLost:     (*memreg.Pages).Lose,
}

// movePages serves the C library, which has no direct lane, so there is no poster to wait for.
func (cl *client) movePages(c *call, request ctl.MovePages) error {
	if _, err := lookup(cl.regions, "region", request.Keys); err != nil {
		return err
	}
	pages, step := cl.registry.Pages(request.Keys.LKey), moveSteps[request.Step]
	if pages == nil || step == nil || cl.watch != nil {
		return errs.Invalid("step %d does not apply to the region's pages", request.Step)
	}
	if err := step(pages, memreg.Move{Start: request.Start, Length: request.Length, To: request.To, TakenBy: request.Taker.String()}); err != nil {
		return err
	}
	return c.reply()
}

// explainStale reports the first use of an MR's pages after they were taken from its program.
func (cl *client) explainStale(qp ib.QPN, why error) {
	if cl.strict != nil && !slices.Contains(cl.adapter.config.Waive, ctl.StaleMR) {
		cl.strict.find(ctl.StaleMR, qp, "%v", why)
		return
	}
	cl.user.explain(ctl.ErrorReport{Kind: ctl.Stale, PID: cl.pid, QPN: uint32(qp), Why: why.Error()})
}

// processWatch follows the mappings of one Go process. A mapping can have only one watcher, so the process's clients share it.
type processWatch struct {
	*memreg.Watch
	adapter *adapter
	clients []*client
	warned  bool
}

// watchMemory takes a client's userfaultfd, and opens the table in which it holds its pages.
func (cl *client) watchMemory(c *call, request ctl.WatchMemory) error {
	if len(c.passed) == 0 {
		return cmp.Or(cl.user.guardIsReady(), sys.ErrDescriptors)
	}
	go sys.CloseAll(c.passed[1:]...) // closing can block
	w, err := cl.findWatch(c.passed[0])
	if err != nil {
		return err
	}
	cl.watch, w.clients = w, append(w.clients, cl)
	if cl.registry.ByPID() && request.PinTable >= 0 { // so it is the daemon's own user
		if ring, err := sys.OpenPinRing(cl.pid, sys.FD(request.PinTable)); err == nil {
			cl.registry.UsePinRing(ring)
			return c.reply(ctl.Watching{Holds: true})
		}
	}
	return c.reply(ctl.Watching{})
}

// findWatch returns the watch on the client's process. It takes over uffd, for a process that has none.
func (cl *client) findWatch(uffd sys.FD) (*processWatch, error) {
	a := cl.adapter
	for _, w := range a.watches {
		if other := w.clients[0]; other.user == cl.user && other.pid == cl.pid && other.canary == cl.canary {
			go uffd.Close()
			return w, nil
		}
	}
	var guard *memreg.Guard
	if !cl.mayStall() {
		guard = cl.user.ownGuard()
	}
	watch, err := memreg.NewWatch(uffd, guard)
	if err != nil {
		return nil, err
	}
	if err := a.poller.Watch(uffd); err != nil {
		watch.Close()
		return nil, err
	}
	w := &processWatch{Watch: watch, adapter: a}
	a.watches[uffd] = w
	return w, nil
}

// follow watches a new MR. Where the kernel cannot, the MR works all the same, for as long as its memory stays mapped.
func (w *processWatch) follow(cl *client, key ib.LKey, foreign ctl.Foreign) {
	pages := cl.registry.Pages(key)
	if pages == nil || foreign.Home == 0 {
		return
	}
	if err := w.Follow(pages, foreign.Home, foreign.Held); err != nil && !w.warned {
		w.warned = true
		cl.user.explain(ctl.ErrorReport{Kind: ctl.FailedCall, PID: cl.pid, Why: fmt.Sprintf(
			"the region with lkey %#x is registered, but cannot be watched (%v); keep its memory mapped until it is closed", uint32(key), err)})
	}
}

// attend hears of a call that has changed watched pages. The caller goes on as soon as the report is read,
// so first the direct lanes are taken back from posters who know the old addresses.
func (w *processWatch) attend() {
	a := w.adapter
	a.poller.Forget(w.FD())
	var qps []*queuePair
	for _, cl := range w.clients {
		qps = slices.AppendSeq(qps, maps.Values(cl.qps))
	}
	a.quiesce(nil, "unmapping registered memory", qps, func() {
		if a.watches[w.FD()] != w {
			return
		}
		err := w.Update()
		if err == nil {
			err = a.poller.Watch(w.FD())
		}
		if err != nil {
			cl := w.clients[0]
			cl.user.explain(ctl.ErrorReport{Kind: ctl.BadClient, PID: cl.pid, Why: "its memory is not watched any more: " + err.Error()})
			w.close()
		}
		for _, q := range qps {
			a.touch(q) // so that its lane is lent again
		}
	})
}

// leave comes once the client's MRs have ended.
func (w *processWatch) leave(cl *client) {
	w.clients = slices.DeleteFunc(w.clients, func(other *client) bool { return other == cl })
	if len(w.clients) == 0 {
		w.close()
	}
}

func (w *processWatch) close() {
	if a := w.adapter; a.watches[w.FD()] == w {
		delete(a.watches, w.FD())
		a.poller.Forget(w.FD())
		w.Close()
	}
}
