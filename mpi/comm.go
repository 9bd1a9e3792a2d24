package mpi

import (
	"cmp"
	"math"
	"slices"
)

// Special ranks, tags and colours.
const (
	AnySource = -1
	AnyTag    = -1
	// ProcNull is a rank to and from which messages succeed at once, and move nothing.
	ProcNull = -2
	// Undefined is the colour of a rank that joins no communicator, the rank of one outside a group, and the index of no request.
	Undefined = -3
	// MaxTag is the greatest tag (MPI_TAG_UB).
	MaxTag = math.MaxInt32
)

// maxRanks fits an agreement's root.
const maxRanks = longData / 2

// A communicator has several contexts, which differ in their lowest bits.
const (
	collectiveContext = 1 + iota
	toReceiverContext // of a partitioned request
	toSenderContext
	contexts

	worldContext uint64 = 0x5f7c_a000
)

// remembered is how many of a communicator's latest collectives a late message is checked against.
const remembered = 32

// Comm is a communicator (MPI_Comm): a group of ranks, and a space for their messages.
type Comm struct {
	engine  *engine
	context uint64
	group   *Group
	rank    int
	freed   bool
	process *process   // of the world that Init returned
	grid    *cartesian // or nil

	collectives uint32 // so far
	agreements  [remembered]agreement
}

// nullComm stands in for a nil Comm. Its engine has failed, so every call on it returns errNilComm.
var nullComm = &Comm{engine: &engine{err: errNilComm}, group: &Group{size: 1}}

func (c *Comm) orNull() *Comm {
	if c == nil {
		return nullComm
	}
	return c
}

// nonNil is for the methods that cannot return an error.
func (c *Comm) nonNil() *Comm {
	if c == nil {
		panic(errNilComm)
	}
	return c
}

func (e *engine) newComm(context uint64, group *Group, rank int) *Comm {
	c := &Comm{engine: e, context: context, group: group, rank: rank}
	e.comms[context] = c
	return c
}

// Rank returns the caller's rank (MPI_Comm_rank).
func (c *Comm) Rank() int { return c.nonNil().rank }

// Size returns the number of ranks (MPI_Comm_size).
func (c *Comm) Size() int { return c.nonNil().group.size }

// Group returns the communicator's group (MPI_Comm_group).
func (c *Comm) Group() *Group { return c.nonNil().group }

func (c *Comm) usable() error {
	if c.freed && c.engine.err == nil {
		return invalid("the communicator has been freed")
	}
	return c.engine.err
}

func (c *Comm) checkRank(what string, rank int) error {
	if uint(rank) >= uint(c.Size()) {
		return invalid("the %s is %d, and the communicator's ranks are 0 to %d", what, rank, c.Size()-1)
	}
	return nil
}

func (c *Comm) peer(rank int) *peer { return c.engine.peer(c.group.worldRank(rank)) }

// derive makes a communicator out of c, just after a collective. Its ranks need not agree on a free
// context: each computes the same one, and with 64 bits no two will meet.
func (c *Comm) derive(colour int, group *Group) (child *Comm) {
	rank := group.Rank()
	if rank == Undefined {
		return nil
	}
	c.engine.locked(func() {
		child = c.engine.newComm(mix(mix(c.context+uint64(c.collectives)<<32)+uint64(colour))&^(contexts-1), group, rank)
	})
	return child
}

// mix is a bijection in which each bit affects all: rounds of a shift and an odd multiplier.
func mix(x uint64) uint64 {
	for range 3 {
		x = (x ^ x>>31) * 0x9e37_79b9_7f4a_7c15
	}
	return x ^ x>>31
}

// Dup returns a communicator with the same ranks and topology, whose messages are apart (MPI_Comm_dup).
func (c *Comm) Dup() (*Comm, error) {
	if err := c.synchronise(dupCall).run(); err != nil {
		return nil, err
	}
	child := c.derive(0, c.group)
	child.grid = c.grid
	return child, nil
}

// Split returns a communicator of the ranks that give the same colour, in the order of their keys and then
// of their ranks (MPI_Comm_split). It is nil for the colour Undefined.
func (c *Comm) Split(colour, key int) (*Comm, error) {
	if c == nil {
		return nil, errNilComm
	}
	if colour < 0 && colour != Undefined {
		return nil, invalid("the colour is %d; it must be at least 0, or Undefined", colour)
	}
	all := make([][2]int, c.Size())
	all[c.rank] = [2]int{colour, key}
	if err := planAllgather(c, splitCall, nil, all, blocks{}).run(); err != nil || colour == Undefined {
		return nil, err
	}
	var members []int
	for rank := range all {
		if all[rank][0] == colour {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(all[a][1], all[b][1]) })
	return c.derive(colour, c.group.pick(members)), nil
}

// Create returns a communicator of a group of c's ranks, or nil to a rank outside that (MPI_Comm_create).
// All of c's ranks call it. They may give different groups, if those share no rank.
func (c *Comm) Create(group *Group) (*Comm, error) {
	if c == nil {
		return nil, errNilComm
	}
	if group == nil || group.Difference(c.group).size > 0 {
		return nil, invalid("the group must be a part of the communicator's own")
	}
	if err := c.synchronise(createCall).run(); err != nil || group.size == 0 {
		return nil, err
	}
	return c.derive(group.worldRank(0), group), nil
}

// Free releases a communicator (MPI_Comm_free). What has been started on it goes on. c may be nil.
func (c *Comm) Free() error {
	if c == nil {
		return nil
	}
	if c.context == worldContext {
		return invalid("the world cannot be freed; call Finalize")
	}
	c.engine.locked(func() {
		c.freed = true
		delete(c.engine.comms, c.context)
	})
	return nil
}
