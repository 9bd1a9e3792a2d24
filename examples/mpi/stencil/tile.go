package main

import (
	"fmt"
	"image"
	"math"

	"github.com/softhca/softhca/mpi"
)

const (
	haloTag = iota
	pictureTag
)

// tile is one rank's part of the pond. Its cells are at rows 1 to h and columns 1 to w of
// arrays that have a halo all round, for the edges of its neighbours.
type tile struct {
	grid        *mpi.Comm
	area        image.Rectangle
	w, h        int
	now, before []float64
	sides       []side
}

// side is where a tile meets a neighbour. At the shore that is ProcNull, and the halo stays 0.
type side struct {
	neighbour  int
	edge, halo *mpi.Datatype
}

func areaOf(grid *mpi.Comm, rank int) (image.Rectangle, error) {
	dims, _ := grid.CartDims()
	at, err := grid.CartCoords(rank)
	if err != nil {
		return image.Rectangle{}, err
	}
	cut := func(dimension, i int) int { return *size * i / dims[dimension] }
	return image.Rect(cut(1, at[1]), cut(0, at[0]), cut(1, at[1]+1), cut(0, at[0]+1)), nil
}

func newTile(grid *mpi.Comm) (*tile, error) {
	area, err := areaOf(grid, grid.Rank())
	if err != nil {
		return nil, err
	}
	w, h := area.Dx(), area.Dy()
	if *size < 0 || min(w, h) < 2 {
		return nil, fmt.Errorf("a size of %d is too small for %d ranks", *size, grid.Size())
	}
	north, south, err := grid.CartShift(0, 1)
	if err != nil {
		return nil, err
	}
	west, east, err := grid.CartShift(1, 1)
	if err != nil {
		return nil, err
	}
	whole, cells := []int{h + 2, w + 2}, (h+2)*(w+2)
	row := func(y int) *mpi.Datatype { return mpi.Subarray(whole, []int{1, w}, []int{y, 1}) }
	column := func(x int) *mpi.Datatype { return mpi.Subarray(whole, []int{h, 1}, []int{1, x}) }
	return &tile{grid, area, w, h, make([]float64, cells), make([]float64, cells), []side{
		{north, row(1), row(0)}, {south, row(h), row(h + 1)}, {west, column(1), column(0)}, {east, column(w), column(w + 1)},
	}}, nil
}

// advance takes one step of time.
func (t *tile) advance(step int) error {
	var exchange []mpi.Request
	for _, s := range t.sides {
		exchange = append(exchange,
			mpi.Irecv(t.grid, t.now, s.neighbour, haloTag, s.halo),
			mpi.Isend(t.grid, t.now, s.neighbour, haloTag, s.edge))
	}
	t.update(2, 2, t.w-1, t.h-1) // the inside needs no halo
	if err := mpi.WaitAll(exchange...); err != nil {
		return err
	}
	t.update(1, 1, t.w, 1)
	t.update(1, t.h, t.w, t.h)
	t.update(1, 2, 1, t.h-1)
	t.update(t.w, 2, t.w, t.h-1)
	t.now, t.before = t.before, t.now

	for _, source := range []image.Point{{*size * 9 / 20, *size / 2}, {*size * 11 / 20, *size / 2}} {
		if at := source.Sub(t.area.Min); source.In(t.area) {
			t.now[t.index(at.X+1, at.Y+1)] += math.Sin(float64(step) / 5)
		}
	}
	return nil
}

func (t *tile) index(x, y int) int { return y*(t.w+2) + x }

// update overwrites the past of a box of cells with their future.
func (t *tile) update(left, top, right, bottom int) {
	const speedSquared = 0.3
	u, down := t.now, t.w+2
	for y := top; y <= bottom; y++ {
		for i := t.index(left, y); i <= t.index(right, y); i++ {
			t.before[i] = 2*u[i] - t.before[i] + speedSquared*(u[i-1]+u[i+1]+u[i-down]+u[i+down]-4*u[i])
		}
	}
}

// shades returns a pixel for each cell.
func (t *tile) shades() (pixels []uint8) {
	for y := 1; y <= t.h; y++ {
		for x := 1; x <= t.w; x++ {
			pixels = append(pixels, uint8(127.5*(1+math.Tanh(3*t.now[t.index(x, y)]))))
		}
	}
	return pixels
}
