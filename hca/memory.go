package hca

import (
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/memreg"
)

type protectionDomain struct {
	handle       uint32
	regions, qps int
	// lanes are those whose posters may be using its regions.
	lanes map[*lane]struct{}
}

type region struct {
	memreg.Region
	pd *protectionDomain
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
	if pd.regions+pd.qps > 0 {
		return errs.New(syscall.EBUSY, "it still has %d regions and %d queue pairs; close those first", pd.regions, pd.qps)
	}
	delete(cl.pds, pd.handle)
	return c.reply()
}

// passMemory takes the client's /proc/self/mem, for where its pid is of no use.
func (cl *client) passMemory(c *call, _ nothing) error {
	if len(c.passed) != 1 {
		return errs.New(syscall.EMFILE, "the descriptor did not arrive; the daemon may have too many open files")
	}
	if cl.processMemory != sys.NoFD {
		return c.reply()
	}
	process, err := memreg.ProcessByFile(c.passed[0])
	if err != nil {
		return err
	}
	cl.processMemory, c.passed = c.passed[0], nil
	cl.registry.Reach(process)
	return c.reply()
}

func (cl *client) regMR(c *call, request ctl.RegMR) error {
	pd, err := cl.pd(request.PD)
	if err != nil {
		return err
	}
	r := &region{memreg.Region(request), pd}
	var keys ctl.Keys
	if keys.LKey, keys.RKey, err = cl.registry.Register(r.Region); err != nil {
		return err
	}
	cl.regions[keys] = r
	pd.regions++
	return c.reply(keys)
}

func (cl *client) deregMR(c *call, keys ctl.Keys) error {
	r, err := lookup(cl.regions, "region", keys)
	if err != nil {
		return err
	}
	delete(cl.regions, keys)
	cl.registry.Withdraw(keys.LKey)
	var posters []poster
	for l := range r.pd.lanes {
		posters = l.appendPoster(posters)
	}
	cl.adapter.await(cl, "deregistering a region", posters, func() {
		cl.registry.Release(keys.LKey, keys.RKey)
		r.pd.regions--
		_ = c.reply()
	})
	return nil
}
