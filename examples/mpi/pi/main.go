// Pi integrates 4/(1+x²) from 0 to 1. The ranks share the strips, and a reduction adds their sums.
//
//	hcarun -np 4 pi
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/softhca/softhca/mpi"
)

var strips = flag.Int("strips", 10_000_000, "how many strips the area is cut into")

func main() {
	log.SetFlags(0)
	flag.Parse()
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = pi(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func pi(world *mpi.Comm) error {
	width, area := 1/float64(*strips), 0.0
	for i := world.Rank(); i < *strips; i += world.Size() {
		x := (float64(i) + 0.5) * width
		area += 4 / (1 + x*x) * width
	}
	total := make([]float64, 1)
	if err := mpi.Reduce(world, []float64{area}, total, mpi.Sum[float64](), 0); err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("pi is about %.10f\n", total[0])
	}
	return nil
}
