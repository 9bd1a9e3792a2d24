package mpi

import (
	"fmt"

	"github.com/softhca/softhca/verbs"
)

type peerState uint8

const (
	unconnected peerState = iota
	dialing
	accepting
	connected
)

// peer is another rank, or this one, as far as this rank has dealt with it.
type peer struct {
	rank  int
	state peerState
	host  string
	local bool // it uses the same daemon
	ward  bool // this rank checks that its host is there
	qp    *verbs.QP
	// joining has the QPs of attempts to connect. A packet may arrive on one before the rank has seen that attempt succeed.
	joining []*verbs.QP

	posted, signaled, completed uint64 // work requests
	eagerLimit                  int

	// Each has a cell in the other's memory: a word of credits, and one that counts the times that it has gone to sleep.
	cell       cell
	theirCell  verbs.RemoteAddr
	naps, rung uint64 // this rank's; the peer's, when it was last woken
	armed      bool   // it knows that this rank sleeps
	watched    bool

	out     outRing
	credits credits // as last read
	spent   uint32  // of its budget for eager messages
	queue   queue[outgoing]
	moving  queue[operation] // rendezvous with data for this rank to move
	pieces  int              // of those, in flight
	backlog bool
	owes    struct{ credits, wakeUp bool }

	in           inRing
	arrivals     int
	consumed     uint32
	told         ringPosition
	toldConsumed uint32
	filling      filling

	posts      queue[operation]
	unexpected queue[message]
}

func (p *peer) String() string {
	if p.host == "" || p.local {
		return fmt.Sprint("rank ", p.rank)
	}
	return fmt.Sprintf("rank %d on %s", p.rank, p.host)
}

// lookAfter makes p a ward, for a call that waits for p with no receive posted. p is nil for any source.
func (p *peer) lookAfter() {
	if p != nil {
		p.ward = true
	}
}

func (e *engine) peer(rank int) *peer {
	if e.peers[rank] == nil {
		e.peers[rank] = &peer{rank: rank, eagerLimit: Off}
	}
	return e.peers[rank]
}

// cell is a cache line of this rank's that one peer writes.
type cell struct {
	mr     *verbs.MR
	offset int
}

const (
	creditsAt = 0
	napsAt    = 8
	cellSize  = 64
	cellsPage = 4096
)

func (c cell) load(at int) uint64       { return c.mr.Load64(c.offset + at) }
func (c cell) remote() verbs.RemoteAddr { return c.mr.Remote().At(uint64(c.offset)) }
func plus(a verbs.RemoteAddr, n int) verbs.RemoteAddr {
	return verbs.RemoteAddr{Addr: a.Addr + uint64(n), RKey: a.RKey}
}

// cells is the next that is free.
type cells cell

func (e *engine) addCells() error {
	mr, err := e.allocate(cellsPage, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	if err == nil {
		e.cells = cells{mr: mr}
	}
	return err
}

func (e *engine) giveCell(p *peer) error {
	if p.cell.mr != nil {
		return nil
	}
	if e.cells.offset == cellsPage {
		if err := e.addCells(); err != nil {
			return err
		}
	}
	p.cell = cell(e.cells)
	e.cells.offset += cellSize
	return nil
}

// watch notes that p changes this rank's memory without a completion.
func (e *engine) watch(p *peer) {
	if !p.watched {
		p.watched, e.watched = true, append(e.watched, p)
	}
}
