package mpi

import (
	"slices"
	"sync"
)

// Group is an ordered set of ranks (MPI_Group). It never changes, and needs no free.
type Group struct {
	members []int // their ranks in the world; nil in the world's own group
	size    int
	me      int // the caller's rank in the world

	indexed sync.Once
	index   map[int]int // members, the other way round
}

func (g *Group) worldRank(rank int) int {
	if g.members == nil {
		return rank
	}
	return g.members[rank]
}

func (g *Group) rankOf(worldRank int) int {
	if g.members == nil && worldRank < g.size {
		return worldRank
	}
	g.indexed.Do(func() {
		g.index = make(map[int]int, len(g.members))
		for rank, member := range g.members {
			g.index[member] = rank
		}
	})
	if rank, found := g.index[worldRank]; found {
		return rank
	}
	return Undefined
}

func (g *Group) of(members []int) *Group {
	return &Group{members: members, size: len(members), me: g.me}
}

func (g *Group) pick(ranks []int) *Group {
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.worldRank(rank)
	}
	return g.of(members)
}

// keep returns the world's ranks of the members that are in another group, or of those that are not.
func (g *Group) keep(other *Group, in bool) (members []int) {
	for rank := range g.size {
		if member := g.worldRank(rank); (other.rankOf(member) != Undefined) == in {
			members = append(members, member)
		}
	}
	return members
}

// Size returns the number of members (MPI_Group_size).
func (g *Group) Size() int { return g.size }

// Rank returns the caller's rank in the group, or Undefined (MPI_Group_rank).
func (g *Group) Rank() int { return g.rankOf(g.me) }

// Incl returns the group of some members, in the order given (MPI_Group_incl).
func (g *Group) Incl(ranks ...int) (*Group, error) {
	sorted := slices.Sorted(slices.Values(ranks))
	for i, rank := range sorted {
		if uint(rank) >= uint(g.size) || i > 0 && rank == sorted[i-1] {
			return nil, invalid("rank %d is given twice, or is not one of the group's %d", rank, g.size)
		}
	}
	return g.pick(ranks), nil
}

// Excl returns the group without some members (MPI_Group_excl).
func (g *Group) Excl(ranks ...int) (*Group, error) {
	left, err := g.Incl(ranks...)
	if err != nil {
		return nil, err
	}
	return g.Difference(left), nil
}

// Union returns g's members, and then the rest of other's (MPI_Group_union).
func (g *Group) Union(other *Group) *Group {
	return g.of(append(g.keep(g, true), other.keep(g, false)...))
}

// Intersection returns g's members that are in other (MPI_Group_intersection).
func (g *Group) Intersection(other *Group) *Group { return g.of(g.keep(other, true)) }

// Difference returns g's members that are not in other (MPI_Group_difference).
func (g *Group) Difference(other *Group) *Group { return g.of(g.keep(other, false)) }

// Translate returns the rank in other of one of g's, or Undefined (MPI_Group_translate_ranks). ProcNull stays as it is.
func (g *Group) Translate(rank int, other *Group) int {
	switch {
	case rank == ProcNull:
		return ProcNull
	case uint(rank) >= uint(g.size):
		return Undefined
	}
	return other.rankOf(g.worldRank(rank))
}

// Equal reports whether two groups have the same members in the same order (MPI_Group_compare).
func (g *Group) Equal(other *Group) bool {
	return slices.Equal(g.keep(g, true), other.keep(other, true))
}
