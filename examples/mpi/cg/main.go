// Cg solves Poisson's equation on a square grid by conjugate gradients. Each rank has a band of rows,
// and each step takes one exchange of edges and two reductions.
//
//	hcarun -np 4 cg
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/softhca/softhca/mpi"
)

var side = flag.Int("size", 100, "the grid's rows and columns")

const tolerance = 1e-8 // of the residual, as a share of the first

func main() {
	log.SetFlags(0)
	flag.Parse()
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = run(world, *side)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

// run makes up a solution, and sees how nearly solve finds it again.
func run(world *mpi.Comm, n int) error {
	if n < world.Size() {
		return errors.New("--size must be at least the number of ranks")
	}
	first, end := n*world.Rank()/world.Size(), n*(world.Rank()+1)/world.Size()
	want, b := make([]float64, (end-first)*n), make([]float64, (end-first)*n)
	for i := range want {
		want[i] = math.Sin(float64(first*n + i))
	}
	a := &laplacian{world, make([]float64, n), make([]float64, n)}
	if err := a.multiply(b, want); err != nil {
		return err
	}
	x, steps, err := solve(a, b)
	if err != nil {
		return err
	}
	worst := []float64{0}
	for i := range x {
		worst[0] = max(worst[0], math.Abs(x[i]-want[i]))
	}
	if err := mpi.Allreduce(world, worst, worst, mpi.Max[float64]()); err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("after %d steps the largest error is %.0e\n", steps, worst[0])
	}
	return nil
}

// solve returns this rank's part of the x for which a·x = b.
func solve(a *laplacian, b []float64) (x []float64, steps int, err error) {
	x, ap := make([]float64, len(b)), make([]float64, len(b))
	r, p := slices.Clone(b), slices.Clone(b)
	rr, err := dot(a.world, r, r)
	if err != nil {
		return nil, 0, err
	}
	// Allreduce gives all ranks the same bits, so they stop together.
	for goal := rr * tolerance * tolerance; rr > goal; steps++ {
		if err := a.multiply(ap, p); err != nil {
			return nil, 0, err
		}
		pap, err := dot(a.world, p, ap)
		if err != nil {
			return nil, 0, err
		}
		alpha, before := rr/pap, rr
		for i := range x {
			x[i] += alpha * p[i]
			r[i] -= alpha * ap[i]
		}
		if rr, err = dot(a.world, r, r); err != nil {
			return nil, 0, err
		}
		beta := rr / before
		for i := range p {
			p[i] = r[i] + beta*p[i]
		}
	}
	return x, steps, nil
}

func dot(world *mpi.Comm, u, v []float64) (float64, error) {
	sum := []float64{0}
	for i := range u {
		sum[0] += u[i] * v[i]
	}
	err := mpi.Allreduce(world, sum, sum, mpi.Sum[float64]())
	return sum[0], err
}

// laplacian is the matrix of the five-point stencil, with zeros all round the grid.
type laplacian struct {
	world        *mpi.Comm
	above, below []float64 // the neighbours' nearest rows
}

// multiply sets out to the matrix times v.
func (a *laplacian) multiply(out, v []float64) error {
	n, up, down := len(a.above), a.world.Rank()-1, a.world.Rank()+1
	if up < 0 {
		up = mpi.ProcNull
	}
	if down == a.world.Size() {
		down = mpi.ProcNull
	}
	err := mpi.WaitAll(
		mpi.Irecv(a.world, a.above, up, 0), mpi.Irecv(a.world, a.below, down, 0),
		mpi.Isend(a.world, v[:n], up, 0), mpi.Isend(a.world, v[len(v)-n:], down, 0),
	)
	if err != nil {
		return err
	}
	for at := 0; at < len(v); at += n {
		above, below := a.above, a.below
		if at > 0 {
			above = v[at-n:]
		}
		if at+n < len(v) {
			below = v[at+n:]
		}
		for j := range n {
			out[at+j] = 4*v[at+j] - above[j] - below[j]
			if j > 0 {
				out[at+j] -= v[at+j-1]
			}
			if j < n-1 {
				out[at+j] -= v[at+j+1]
			}
		}
	}
	return nil
}
