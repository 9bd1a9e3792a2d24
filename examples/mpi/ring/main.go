// Ring passes a token round all ranks, and each adds one to it.
//
//	hcarun -np 4 ring --laps 3
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/softhca/softhca/mpi"
)

var laps = flag.Int("laps", 1, "how often the token goes round")

func main() {
	log.SetFlags(0)
	flag.Parse()
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = ring(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func ring(world *mpi.Comm) error {
	const tag = 0
	rank, size := world.Rank(), world.Size()
	previous, next := (rank+size-1)%size, (rank+1)%size
	token := []int{0}
	for range *laps {
		if rank == 0 { // it sends first, and the others receive first
			token[0]++
			if _, err := mpi.SendrecvReplace(world, token, next, tag, previous, tag); err != nil {
				return err
			}
			continue
		}
		if _, err := mpi.Recv(world, token, previous, tag); err != nil {
			return err
		}
		token[0]++
		if err := mpi.Send(world, token, next, tag); err != nil {
			return err
		}
	}
	if rank == 0 {
		fmt.Println("hops of the token:", token[0])
	}
	return nil
}
