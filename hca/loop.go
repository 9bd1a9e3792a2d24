package hca

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/internal/cm"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/spin"
	"github.com/softhca/softhca/internal/strict"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

const (
	// pollSocketsEvery bounds how long traffic can keep a control call waiting.
	pollSocketsEvery = 50 * time.Microsecond
	// callsComeWithin is how long after a control call the loop looks out for the next.
	callsComeWithin = 200 * time.Microsecond
)

// adapter is all of a host's state. One goroutine, the loop, owns it, and never
// waits for a client.
type adapter struct {
	config     settings
	namespaces sys.Namespaces
	hosts      []*host
	devices    []*device
	ports      []*port // by LID, from 1
	links      []*port // those that are on a network
	users      map[int]*user
	groups     map[ctl.Group][]*queuePair

	poller                 *sys.Poller
	bell                   sys.FD
	listener               sys.FD
	spareFD                spareDescriptor
	acceptAgain            timer
	sessions               map[sys.FD]*session
	watches                map[sys.FD]*processWatch
	clients                []*client // those whose doorbells count
	called                 bool      // since the last turn of the loop
	lastCall               time.Duration
	callHabit, packetHabit spin.Habit
	releasing              sync.WaitGroup

	qps        map[ib.QPN]*queuePair
	counted    map[*queuePair]struct{} // those too that are being closed
	lastQPN    ib.QPN
	lastHandle uint32
	epitaphs   []epitaph

	manager      *cm.Manager
	mail         []letter // between the host's own connection managers
	pings        map[ib.PSN]*ping
	captures     []*capture
	explanations *rate.Limiter // of packets from the network
	lastPacket   time.Duration
	arrived      bool         // since the last turn of the loop
	holding      []*queuePair // let an acknowledgement wait
	answering    []*queuePair // have had packets from this batch

	model
	faults faults
	junk   *strict.Junk // nil until a strict daemon has a client

	now      time.Duration
	timers   timers
	barriers []*barrier
	ready    []*client    // have queue pairs that wait for a turn
	taken    int          // requests, since the last call to settle
	eventful []*client    // have asynchronous events to hear of
	touched  []*queuePair // changed since the last call to settle
	staged   []stagedCompletion

	// Storage that the data path reuses.
	batch           batch
	taking          []*client
	grh             [ib.GRHSize]byte
	rung            []uint32
	announced       []*completionQueue
	packet, arrival qp.Packet
	outgoing        udp.Run
	cutter          udp.Cutter
	cut             []byte
	icrc            wire.ICRC
	inbox           []byte
}

func newAdapter(cfg settings, listener, bell sys.FD) (*adapter, error) {
	poller, err := sys.NewPoller()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(poller.Watch(listener), poller.WatchBell(bell)); err != nil {
		poller.Close()
		return nil, err
	}
	a := &adapter{
		config: cfg, namespaces: sys.OwnNamespaces(), users: map[int]*user{}, groups: map[ctl.Group][]*queuePair{},
		poller: poller, listener: listener, spareFD: spareDescriptor{sys.NoFD},
		sessions: map[sys.FD]*session{}, watches: map[sys.FD]*processWatch{}, qps: map[ib.QPN]*queuePair{},
		inbox: make([]byte, ctl.MaxMessage), bell: bell, counted: map[*queuePair]struct{}{}, pings: map[ib.PSN]*ping{},
		explanations: rate.NewLimiter(explanationsPerSecond, explanationBurst),
	}
	a.now = spin.Now()
	a.startModel()
	if err := a.addHosts(); err != nil {
		a.shutDown()
		return nil, err
	}
	if len(a.links) > 0 {
		a.lastQPN = rand.N[ib.QPN](1 << 16) // so that a restarted daemon's peers do not reach new queue pairs
	}
	a.manager = cm.NewManager(a, cluster.Stretch(cfg.CMTimeout, cfg.Slowdown))
	a.spareFD.renew()
	a.acceptAgain.fire = a.resumeAccepting
	if err := a.startFaults(); err != nil {
		a.shutDown()
		return nil, err
	}
	return a, nil
}

func (a *adapter) run(stopping *atomic.Bool) {
	defer a.shutDown()
	var pace spin.Waiter // has no Habit while nothing is expected
	var polled time.Duration
	for !stopping.Load() {
		a.setTime(spin.Now())
		behind := a.modelled && a.runSubnet()
		a.timers.expire(a.now)
		a.retries.expire(a.clock)
		a.passBarriers()
		a.receivePackets()
		a.answerDoorbells()
		calling := a.now-a.lastCall < callsComeWithin
		if calling || a.now-polled > pollSocketsEvery {
			a.serve(a.poller.Wait(0))
			polled = a.now
		}
		worked := a.takeTurns()
		a.deliverMail()
		a.releaseAcks(false)
		a.flushLinks()
		switch {
		case a.called:
			a.called, pace = false, spin.Waiter{Habit: &a.callHabit, Costly: true}
		case worked:
			pace = spin.Waiter{Habit: &a.taking[len(a.taking)-1].habit, Costly: calling || a.now-a.lastPacket < packetsComeWithin}
		case a.arrived:
			a.arrived, pace = false, spin.Waiter{Habit: &a.packetHabit, Costly: true}
		case behind, len(a.ready)+len(a.mail) > 0, pace.Habit != nil && pace.Again():
		case stopping.Load(): // the look at the sockets above may have used up its bell
		case len(a.holding) > 0:
			a.releaseAcks(true)
		default:
			pace = spin.Waiter{}
			a.sleep()
			polled = a.now
		}
	}
}

func (a *adapter) answerDoorbells() {
	for _, c := range a.clients {
		if !c.doorbell.Rung() {
			continue
		}
		a.rung = c.doorbell.Collect(a.rung[:0])
		for _, slot := range a.rung {
			if int(slot) < len(c.slots) && c.slots[slot] != nil {
				a.schedule(c.slots[slot])
			}
		}
	}
}

// sleep waits for a doorbell, a socket or a timer.
func (a *adapter) sleep() {
	a.setAsleep(true)
	timeout := time.Duration(-1)
	if slices.ContainsFunc(a.clients, func(c *client) bool { return c.doorbell.Rung() }) ||
		slices.ContainsFunc(a.links, func(p *port) bool { return p.link.Waiting() }) {
		timeout = 0
	} else if wake := earlier(earlier(a.timers.next(), a.nextOnClock()), a.nextBarrierCheck()); wake != 0 {
		timeout = max(wake-spin.Now(), 0)
	}
	readable := a.poller.Wait(timeout)
	a.setAsleep(false)
	if a.setTime(spin.Now()); a.modelled {
		a.runSubnet() // so that what a call sends leaves now, and not when the loop fell asleep
	}
	a.serve(readable)
}

func (a *adapter) setAsleep(asleep bool) {
	for _, c := range a.clients {
		c.doorbell.SetAsleep(asleep)
	}
}

// serve attends to sockets. A bell needs nothing: it has woken the loop.
func (a *adapter) serve(readable []sys.FD) {
	for _, fd := range readable {
		if s := a.sessions[fd]; s != nil {
			began := spin.Now()
			a.releaseAcks(true)
			s.receive()
			a.settle()
			a.called, a.lastCall = true, spin.Now()
			s.charge(began, a.lastCall)
		} else if w := a.watches[fd]; w != nil {
			w.attend()
			a.settle()
		} else if fd == a.listener {
			a.accept()
		} else {
			a.attendLinks(fd)
		}
	}
}

func (a *adapter) shutDown() {
	a.spareFD.Close()
	a.noticeEnds(func(*session) bool { return true })
	if a.releaseAcks(true); a.modelled {
		a.runSubnet()
		a.judgePace()
	}
	// Nothing is reused after this, so there is no need to wait for posters.
	for _, q := range a.qps {
		q.CloseGate()
	}
	for _, s := range a.sessions {
		s.hangUp()
		if s.client != nil {
			s.client.free()
		}
	}
	for _, b := range a.barriers {
		if b.owner != nil {
			b.owner.free()
		}
	}
	for _, u := range a.users {
		if u.guard != nil {
			u.guard.Close()
		}
	}
	for _, p := range a.links {
		p.link.Close()
	}
	a.poller.Close()
	a.releasing.Wait()
}

// newHandle returns a number that no other object on this host has had for a long time.
func (a *adapter) newHandle() uint32 {
	if a.lastHandle++; a.lastHandle == 0 {
		a.lastHandle++
	}
	return a.lastHandle
}
