package mpi

import "slices"

// cartesian is a grid of ranks, whose last coordinate runs fastest.
type cartesian struct {
	dims    []int
	periods []bool
}

// DimsCreate fills in the dimensions that are 0, as close to each other as they can be and
// in falling order, so that the grid has n ranks (MPI_Dims_create).
func DimsCreate(n int, dims []int) error {
	left, free := n, 0
	for _, d := range dims {
		switch {
		case d == 0:
			free++
		case d < 0 || left%d != 0:
			left = 0
		default:
			left /= d
		}
	}
	if left < 1 || n > maxRanks || free == 0 && left != 1 {
		return invalid("no grid of %d ranks has the dimensions %v", n, dims)
	}
	factors := balance(left, free, left)
	for i := range dims {
		if dims[i] == 0 {
			dims[i], factors = factors[0], factors[1:]
		}
	}
	return nil
}

// balance returns count factors of n, none over most, whose greatest are as small as they can be. It returns nil if there are none.
func balance(n, count, most int) []int {
	if n == 1 {
		return slices.Repeat([]int{1}, count)
	}
	for greatest := 2; greatest <= min(n, most) && count > 0; greatest++ {
		if n%greatest == 0 {
			if rest := balance(n/greatest, count-1, greatest); rest != nil {
				return append([]int{greatest}, rest...)
			}
		}
	}
	return nil
}

// CartCreate returns a communicator whose ranks form a grid, or nil to those left over (MPI_Cart_create).
// A dimension whose period is true wraps round; nil means none does. Ranks keep their numbers.
func (c *Comm) CartCreate(dims []int, periods []bool) (*Comm, error) {
	if c == nil {
		return nil, errNilComm
	}
	if periods == nil {
		periods = make([]bool, len(dims))
	}
	n := 1
	for _, d := range dims {
		if d < 1 || d > c.Size() || n*d > c.Size() {
			return nil, invalid("a grid of %v does not fit %d ranks; DimsCreate finds one that does", dims, c.Size())
		}
		n *= d
	}
	if len(periods) != len(dims) {
		return nil, invalid("a grid of %d dimensions has %d periods", len(dims), len(periods))
	}
	if err := c.synchronise(cartCall).run(); err != nil || c.rank >= n {
		return nil, err
	}
	group := c.group
	if n < c.Size() {
		group = group.of(group.keep(group, true)[:n])
	}
	child := c.derive(0, group)
	child.grid = &cartesian{slices.Clone(dims), slices.Clone(periods)}
	return child, nil
}

var errNoGrid = invalid("the communicator is not a grid; use what CartCreate returns")

// CartDims returns the grid's dimensions and periods, or nil if the communicator is none (MPI_Cart_get).
func (c *Comm) CartDims() (dims []int, periods []bool) {
	if c.nonNil().grid == nil {
		return nil, nil
	}
	return slices.Clone(c.grid.dims), slices.Clone(c.grid.periods)
}

// CartCoords returns a rank's coordinates (MPI_Cart_coords).
func (c *Comm) CartCoords(rank int) ([]int, error) {
	if c == nil {
		return nil, errNilComm
	}
	if c.grid == nil {
		return nil, errNoGrid
	}
	if err := c.checkRank("rank", rank); err != nil {
		return nil, err
	}
	coords := make([]int, len(c.grid.dims))
	for i, d := range slices.Backward(c.grid.dims) {
		coords[i], rank = rank%d, rank/d
	}
	return coords, nil
}

// CartRank returns the rank at some coordinates (MPI_Cart_rank). Beyond an edge that does not wrap, it is ProcNull.
func (c *Comm) CartRank(coords ...int) (rank int, err error) {
	if c == nil {
		return ProcNull, errNilComm
	}
	if c.grid == nil {
		return ProcNull, errNoGrid
	}
	if len(coords) != len(c.grid.dims) {
		return ProcNull, invalid("the grid has %d dimensions, and %d coordinates were given", len(c.grid.dims), len(coords))
	}
	for i, d := range c.grid.dims {
		if uint(coords[i]) >= uint(d) && !c.grid.periods[i] {
			return ProcNull, nil
		}
		rank = rank*d + (coords[i]%d+d)%d
	}
	return rank, nil
}

// CartShift returns the neighbours for a shift along a dimension, or ProcNull beyond an edge (MPI_Cart_shift).
func (c *Comm) CartShift(dimension, distance int) (source, dest int, err error) {
	if c == nil {
		return ProcNull, ProcNull, errNilComm
	}
	coords, err := c.CartCoords(c.rank)
	if err == nil && uint(dimension) >= uint(len(coords)) {
		err = invalid("the dimension is %d, and the grid has %d", dimension, len(coords))
	}
	if err != nil {
		return ProcNull, ProcNull, err
	}
	coords[dimension] -= distance
	source, _ = c.CartRank(coords...) // they are as many as it needs
	coords[dimension] += 2 * distance
	dest, _ = c.CartRank(coords...)
	return source, dest, nil
}

// CartSub returns the caller's slice of the grid, which has only the dimensions that remain (MPI_Cart_sub).
func (c *Comm) CartSub(remain ...bool) (*Comm, error) {
	if c == nil {
		return nil, errNilComm
	}
	coords, err := c.CartCoords(c.rank)
	if err == nil && len(remain) != len(coords) {
		err = invalid("the grid has %d dimensions, and %d were given to remain or not", len(coords), len(remain))
	}
	if err != nil {
		return nil, err
	}
	grid, colour := new(cartesian), 0
	for i, d := range c.grid.dims {
		if remain[i] {
			grid.dims, grid.periods = append(grid.dims, d), append(grid.periods, c.grid.periods[i])
		} else {
			colour = colour*d + coords[i]
		}
	}
	child, err := c.Split(colour, 0)
	if err == nil {
		child.grid = grid
	}
	return child, err
}
