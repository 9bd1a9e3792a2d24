package hca

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/sys"
)

// client is one opening of a device, with all its objects.
type client struct {
	terse   bool // see ctl.Open
	adapter *adapter
	user    *user
	device  *device
	id      uint64
	pid     int
	canary  uint64
	salt    uint32
	direct  bool

	file, bell, waiters, processMemory sys.FD
	arena                              *arena
	doorbell                           *ring.Doorbell
	registry                           *memreg.Registry
	watch                              *processWatch // nil unless it has memory outside Go's heap

	pds       map[uint32]*protectionDomain
	regions   map[ctl.Keys]*region
	windows   map[ib.RKey]*protectionDomain
	ahs       map[uint32]*addressHandle
	srqs      map[uint32]*sharedQueue
	channels  map[uint32]*channel
	cqs       map[uint32]*completionQueue
	qps       map[ib.QPN]*queuePair
	slots     []*queuePair // by their place on the doorbell
	freeSlots []uint32
	// borrowed are its rings in other clients' completion queues.
	borrowed    map[*completionQueue]int
	memberships int
	registered  uint64
	events      eventQueue
	ready       []*queuePair // wait for a turn, from ready[turns] on
	habit       spin.Habit   // of waiting for what follows its requests
	turns       int
	strict      *strictClient // nil unless the daemon is

	closing bool // it takes no more calls and no more packets
	dead    bool // its process executes nothing any more
	freed   bool
	broken  error // by a fault of its device
}

func (s *session) open(c *call, request ctl.Open) error {
	a := s.adapter
	if s.client != nil {
		return errs.New(syscall.EBUSY, "a device has been opened on this connection already")
	}
	d, err := s.host.device(request.Device)
	if err != nil {
		return err
	}
	cl := &client{
		adapter: a, user: s.user, device: d, id: rand.Uint64(), pid: s.peer.PID, canary: request.Canary, salt: rand.Uint32(),
		direct: request.Direct && !a.config.NoDirect && s.peer.UID == os.Geteuid() && request.Namespaces == a.namespaces,
		terse:  request.Terse,
		file:   sys.NoFD, bell: sys.NoFD, waiters: sys.NoFD, processMemory: sys.NoFD,
		pds: map[uint32]*protectionDomain{}, regions: map[ctl.Keys]*region{}, channels: map[uint32]*channel{},
		cqs: map[uint32]*completionQueue{}, qps: map[ib.QPN]*queuePair{}, borrowed: map[*completionQueue]int{},
		windows: map[ib.RKey]*protectionDomain{}, ahs: map[uint32]*addressHandle{}, srqs: map[uint32]*sharedQueue{},
	}
	waitersEnd, theirs, own, err := signalPipe()
	defer sys.CloseAll(waitersEnd, theirs)
	if cl.waiters = own; err == nil {
		err = cl.acquire()
	}
	if err != nil {
		a.poller.Forget(cl.bell)
		sys.CloseAll(cl.file, cl.bell, cl.waiters)
		return errs.New(err, "the daemon is out of resources: %v", err)
	}
	var process *memreg.Process
	// A pid may come to name a program with more privileges than the client had.
	if !a.config.System && s.peer.UID == os.Geteuid() {
		process = memreg.ProcessByPID(cl.pid, cl.canary)
	}
	cl.doorbell = cl.arena.Doorbell()
	cl.registry = memreg.NewRegistry(memreg.Owner{
		PID: cl.pid, KeyTable: cl.arena.KeyTable(), Salt: cl.salt, File: cl.file, Process: process, Budget: &s.user.mappings, Stale: cl.explainStale,
	})
	if a.config.Strict {
		cl.beStrict()
	}
	s.client, a.clients = cl, append(a.clients, cl)
	s.user.log.Debug("device opened", "device", d, "pid", cl.pid, "direct", cl.direct)
	return c.replyWith([]sys.FD{cl.file, cl.bell, waitersEnd, theirs}, ctl.Opened{Salt: cl.salt, Direct: cl.direct, ByPID: process != nil, Strict: a.config.Strict})
}

// acquire makes the client's bell and arena.
func (cl *client) acquire() (err error) {
	if cl.bell, err = sys.NewBell(); err != nil {
		return err
	}
	if err := cl.adapter.poller.WatchBell(cl.bell); err != nil {
		return err
	}
	if cl.file, err = sys.NewMemoryFile("softhca", ring.ArenaSize); err != nil {
		return err
	}
	cl.arena, err = mapArena(cl.file)
	return err
}

func (cl *client) close(c *call, _ nothing) error {
	cl.retire(func() { _ = c.reply() })
	return nil
}

// bury releases what a process held when it died.
func (cl *client) bury() {
	if cl.freed {
		return
	}
	cl.dead = true
	for cq, index := range cl.borrowed {
		cq.recover(index, cl)
	}
	if !cl.closing {
		cl.user.log.Debug("client left without closing its device", "pid", cl.pid)
		cl.retire(func() {})
	}
}

// retire takes the client off the fabric at once, and frees it when no poster is at work on it.
func (cl *client) retire(then func()) {
	a := cl.adapter
	if cl.closing = true; cl.strict != nil {
		cl.strict.reportLeftOpen()
	}
	a.clients = slices.DeleteFunc(a.clients, func(other *client) bool { return other == cl })
	qps := slices.Collect(maps.Values(cl.qps))
	for _, q := range qps {
		a.unplug(q)
	}
	a.quiesce(cl, "closing a device", qps, func() {
		a.passBarriersOf(cl) // or calls that this one has overtaken would get no answer
		for _, q := range qps {
			q.forget()
		}
		for cq := range cl.borrowed {
			cq.takeBack(cl)
		}
		for _, cq := range cl.cqs {
			cq.dismissProducers()
		}
		cl.free()
		then()
	})
}

func (cl *client) free() {
	if cl.freed {
		return
	}
	if cl.freed = true; cl.strict != nil {
		cl.strict.leave()
	}
	cl.registry.Unpin()
	if cl.watch != nil {
		cl.watch.leave(cl)
	}
	cl.adapter.poller.Forget(cl.bell)
	sys.CloseAll(cl.bell, cl.waiters, cl.processMemory)
	cl.user.channels -= len(cl.channels)
	cl.account(-cl.registered)
	for _, ch := range cl.channels {
		ch.pipe.Close()
	}
	unmap := func() {
		cl.registry.Space().Close()
		sys.Unmap(cl.arena.Arena)
		cl.file.Close()
	}
	if cl.dead {
		// These may be the last references to gigabytes, which take long to free.
		cl.adapter.releasing.Go(unmap)
	} else {
		unmap()
	}
}
