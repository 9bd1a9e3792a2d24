package hca

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/words"
)

type protectionDomain struct {
	handle                           uint32
	regions, windows, qps, srqs, ahs int
	// lanes are those whose posters may be using its regions.
	lanes map[*lane]struct{}
}

type region struct {
	memreg.Region
	pd       *protectionDomain
	locked   bool
	replaced bool // by a new registration, after which its client ends it
}

// pinned returns what hardware would lock for the region: whole pages, unless they come on demand.
func (r *region) pinned() uint64 {
	if r.Length == 0 || r.Access&ib.AccessOnDemand != 0 {
		return 0
	}
	page := uint64(os.Getpagesize())
	return (r.Backing%page + min(r.Length, memreg.MaxRegionSize) + page - 1) / page * page
}

func (a *adapter) maxRegistered() uint64 { return cmp.Or(a.config.Memlock, memreg.MaxRegionSize) }

// account adds to the bytes that the client's process has registered. They may wrap round, to subtract.
func (cl *client) account(bytes uint64) {
	cl.registered += bytes
	if cl.user.registered[cl.pid] += bytes; cl.user.registered[cl.pid] == 0 {
		delete(cl.user.registered, cl.pid)
	}
}

func (q *queuePair) memory(pd *protectionDomain) memreg.Domain {
	return q.client.registry.Space().Domain(pd.handle).Through(q.num)
}

func (cl *client) allocPD(c *call, _ nothing) error {
	if err := checkCount("protection domains", len(cl.pds), maxPD); err != nil {
		return err
	}
	pd := &protectionDomain{handle: cl.adapter.newHandle(), lanes: map[*lane]struct{}{}}
	cl.pds[pd.handle] = pd
	return c.reply(ctl.Handle{Handle: pd.handle})
}

func (cl *client) pd(handle uint32) (*protectionDomain, error) {
	return lookup(cl.pds, "protection domain", handle)
}

func (cl *client) deallocPD(c *call, request ctl.Handle) error {
	pd, err := cl.pd(request.Handle)
	if err != nil {
		return err
	}
	var left []string
	for kind, count := range map[string]int{
		"region": pd.regions, "queue pair": pd.qps, "shared receive queue": pd.srqs, "window": pd.windows, "address handle": pd.ahs,
	} {
		if count > 0 {
			left = append(left, words.Counted(count, kind))
		}
	}
	if slices.Sort(left); len(left) > 0 {
		return errs.New(syscall.EBUSY, "it still has %s, which must be closed first", strings.Join(left, ", "))
	}
	delete(cl.pds, pd.handle)
	return c.reply()
}

func (cl *client) regMR(c *call, request ctl.RegMR) error {
	pd, err := cl.pd(request.PD)
	if err != nil {
		return err
	}
	r := &region{Region: memreg.Region(request.Region), pd: pd, locked: request.Locked}
	inUse := cl.user.registered[cl.pid]
	if old := cl.regions[request.Replaces]; old != nil && inUse <= cl.adapter.maxRegistered() {
		inUse -= old.pinned()
	}
	if limit := cl.adapter.maxRegistered(); inUse+r.pinned() > limit && r.Length <= memreg.MaxRegionSize {
		return errs.New(syscall.ENOMEM, "its pages take %d B, and the process already has %d B registered under the memlock limit of %d B; "+
			"close regions, or raise hcad's --memlock", r.pinned(), inUse, limit)
	}
	if request.InPlace {
		return cl.replaceMR(c, request.Replaces, r, request.SamePages)
	}
	if request.Foreign.Home != 0 && cl.watch != nil && !cl.watch.Settled() {
		return errs.New(ctl.ErrUnsettled, "another thread is changing the process's mappings; try again")
	}
	var keys ctl.Keys
	if keys.LKey, keys.RKey, err = cl.registry.Register(r.Region); err != nil {
		return err
	}
	if old := cl.regions[request.Replaces]; old != nil {
		old.replaced = true
	}
	if cl.watch != nil {
		cl.watch.follow(cl, keys.LKey, request.Foreign)
	}
	cl.regions[keys] = r
	cl.account(r.pinned())
	pd.regions++
	return c.reply(keys)
}

// replaceMR puts r under the keys of a region that it ends. A refusal changes nothing.
func (cl *client) replaceMR(c *call, keys ctl.Keys, r *region, samePages bool) error {
	old, err := cl.unboundRegion(keys)
	if err = cmp.Or(err, cl.registry.CheckReplacement(r.Region)); err != nil {
		return err
	}
	cl.account(r.pinned())
	r.pd.regions++
	cl.withdraw(keys, old, func() {
		cl.registry.Replace(keys.LKey, keys.RKey, r.Region, samePages)
		cl.regions[keys] = r
		_ = c.reply(keys)
	})
	return nil
}

func (cl *client) deregMR(c *call, keys ctl.Keys) error {
	r, err := cl.unboundRegion(keys)
	if err != nil {
		return err
	}
	cl.withdraw(keys, r, func() {
		cl.registry.Release(keys.LKey, keys.RKey)
		_ = c.reply()
	})
	return nil
}

func (cl *client) unboundRegion(keys ctl.Keys) (*region, error) {
	r, err := lookup(cl.regions, "region", keys)
	if err != nil {
		return nil, err
	}
	if bound := cl.registry.Windows(keys.LKey); bound > 0 {
		return nil, errs.New(syscall.EBUSY, "it is still bound to %s, which must be unbound or closed first", words.Counted(bound, "window"))
	}
	return r, nil
}

// withdraw ends a region, and calls then once no poster can be using it.
func (cl *client) withdraw(keys ctl.Keys, r *region, then func()) {
	if cl.strict != nil {
		cl.strict.withdrawing(keys.LKey)
	}
	delete(cl.regions, keys)
	cl.account(-r.pinned())
	cl.registry.Withdraw(keys.LKey)
	var posters []poster
	for l := range r.pd.lanes {
		posters = l.appendPoster(posters)
	}
	cl.adapter.await(cl, "deregistering a region", posters, func() {
		r.pd.regions--
		then()
	})
}
