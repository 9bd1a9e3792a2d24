// Matmul multiplies two matrices as a tensor-parallel layer does. Each rank has some columns of A and
// the same rows of B. Their product is a full-sized part of the result, and an allreduce adds the parts.
//
//	hcarun -np 4 matmul
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/softhca/softhca/mpi"
)

const n = 256

// The elements are small whole numbers, so their sums are exact in any order.
func a(i, k int) float64 { return float64((i + 2*k) % 7) }
func b(k, j int) float64 { return float64((3*k + j) % 5) }

func main() {
	log.SetFlags(0)
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = multiply(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func multiply(world *mpi.Comm) error {
	rank, size := world.Rank(), world.Size()
	c := partialProduct(n*rank/size, n*(rank+1)/size)
	if err := mpi.Allreduce(world, c, c, mpi.Sum[float64]()); err != nil { // one slice twice means in place
		return err
	}
	if rank != 0 {
		return nil
	}
	for i, want := range partialProduct(0, n) {
		if c[i] != want {
			return fmt.Errorf("element %d is %v, and one rank alone gets %v", i, c[i], want)
		}
	}
	fmt.Printf("the %d×%[1]d product of %d ranks equals that of one\n", n, size)
	return nil
}

// partialProduct multiplies a range of A's columns by that range of B's rows.
func partialProduct(from, to int) []float64 {
	c := make([]float64, n*n)
	for i := range n {
		for k := from; k < to; k++ {
			for j := range n {
				c[i*n+j] += a(i, k) * b(k, j)
			}
		}
	}
	return c
}
