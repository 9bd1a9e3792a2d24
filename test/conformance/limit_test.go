//go:build linux

package conformance

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

func TestBadHostConfigs(t *testing.T) {
	w := &world{T: t}
	for says, cfg := range map[string]*hca.Config{
		"devices is -1": {Devices: -1}, "devices is 65": {Devices: 65}, "ports is -1": {Ports: -1}, "ports is 9": {Ports: 9},
		"MTU is 335": {MTU: 335}, "MTU is -1": {MTU: -1}, "0x8000 names no partition": {PKeys: []verbs.PKey{0x8000}},
	} {
		w.is(errOf(hca.Start(cfg)), syscall.EINVAL, says)
	}
}

func TestMemlockLimit(t *testing.T) {
	limit := 16 * page
	w, a, b := anyWorld(t, setup{host: &hca.Config{Memlock: uint64(limit)}, size: page, unconnected: true})
	w.equal("the limit", a.Device.Info().MaxRegistered, uint64(limit))
	memory := w.mmap(limit)
	w.is(errOf(a.PD.AllocMR(limit, 0)), syscall.ENOMEM, fmt.Sprintf("already has %d B", 2*page), fmt.Sprintf("limit of %d B", limit))
	w.is(errOf(a.PD.RegMR(memory[1:][:14*page], verbs.MRAttr{})), syscall.ENOMEM, fmt.Sprintf("take %d B", 15*page))

	mr := a.register(a.PD, memory[:14*page], 0)
	w.is(errOf(b.PD.AllocMR(1, 0)), syscall.ENOMEM) // the budget is the process's
	w.ok(mr.Rereg(nil, memory[2*page:], verbs.MRAttr{}))
	w.is(mr.Rereg(nil, memory[page:], verbs.MRAttr{}), syscall.ENOMEM)
	w.ok(mr.Close())
	w.ok(b.Device.Close())
	a.register(a.PD, memory[page:], 0)
}

func TestLargeRegionsNeedNoLockedMemory(t *testing.T) {
	const memlock = 8 // RLIMIT_MEMLOCK
	w, a, _ := anyWorld(t, setup{unconnected: true})
	var old syscall.Rlimit
	w.ok(syscall.Getrlimit(memlock, &old))
	w.ok(syscall.Setrlimit(memlock, &syscall.Rlimit{Cur: min(64*kib, old.Max), Max: old.Max}))
	defer func() { w.ok(syscall.Setrlimit(memlock, &old)) }()
	w.keep(a.PD.AllocMR(64*mib, allRights))
	a.register(a.PD, make([]byte, 64*mib), allRights)
}

func TestCountsAreLimited(t *testing.T) {
	w, a, _ := anyWorld(t, setup{kind: verbs.UD, unconnected: true})
	info := a.Device.Info()
	w.equal("the largest shared queue", a.newSRQ(a.PD, info.MaxSRQWR).Close(), nil)
	for says, attr := range map[string]verbs.SRQInitAttr{
		"MaxWR is 0": {}, "MaxWR": {MaxWR: info.MaxSRQWR + 1}, "MaxSGE": {MaxWR: 1, MaxSGE: info.MaxSGE + 1},
	} {
		w.is(errOf(a.PD.CreateSRQ(attr)), syscall.EINVAL, says)
	}
	var groups verbs.LID
	for _, c := range []struct {
		what string
		most int
		make func() (io.Closer, error)
	}{
		{"shared receive queues", info.MaxSRQ, func() (io.Closer, error) { return a.PD.CreateSRQ(verbs.SRQInitAttr{MaxWR: 1}) }},
		{"attachments", info.MaxMcastGroups, func() (io.Closer, error) {
			groups++
			return membership{a.QP, w.group.GID, w.group.LID + groups}, a.QP.AttachMcast(w.group.GID, w.group.LID+groups)
		}},
	} {
		if testing.Short() && c.most > 1000 {
			continue
		}
		var last io.Closer
		for range c.most {
			var err error
			last, err = c.make()
			w.ok(err)
		}
		w.is(errOf(c.make()), syscall.ENOMEM, c.what, fmt.Sprintf("%d", c.most))
		w.ok(last.Close())
		w.ok(errOf(c.make()))
	}
	w.ok(a.Device.Close())
}

type membership struct {
	qp  *verbs.QP
	gid verbs.GID
	lid verbs.LID
}

func (m membership) Close() error { return m.qp.DetachMcast(m.gid, m.lid) }

func TestEachKindOfObjectKeepsItsDomain(t *testing.T) {
	w, a, _ := anyWorld(t, setup{unconnected: true})
	for says, create := range map[string]func(*verbs.PD) (io.Closer, error){
		"1 shared receive queue,": func(pd *verbs.PD) (io.Closer, error) { return pd.CreateSRQ(verbs.SRQInitAttr{MaxWR: 1}) },
		"1 window,":               func(pd *verbs.PD) (io.Closer, error) { return pd.AllocMW(verbs.MWType2) },
		"1 address handle,":       func(pd *verbs.PD) (io.Closer, error) { return pd.CreateAH(verbs.AHAttr{Port: 1}) },
	} {
		pd := a.newPD()
		object, err := create(pd)
		w.keep(object, err)
		w.is(pd.Close(), syscall.EBUSY, says)
		w.ok(object.Close())
		w.ok(pd.Close())
		w.is(errOf(create(pd)), os.ErrClosed)
	}
}

func TestSharedQueueOutlivesItsQueuePairs(t *testing.T) {
	w, a, b := anyWorld(t, shared)
	w.is(b.SRQ.Close(), syscall.EBUSY, "1 queue pair,")
	a.transfer(a.small(send))
	attr := verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ, SRQ: b.SRQ}
	w.is(errOf(a.PD.CreateQP(attr)), syscall.EINVAL, "same Device")
	w.ok(b.QP.Close())
	w.ok(b.SRQ.Close())
	attr.SendCQ, attr.RecvCQ = b.CQ, b.CQ
	for _, err := range []error{b.postRecv(verbs.RecvWR{}), b.SRQ.SetLimit(1), errOf(b.SRQ.Query()), errOf(b.PD.CreateQP(attr))} {
		w.is(err, os.ErrClosed, "shared receive queue is closed")
	}
}
