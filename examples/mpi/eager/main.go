// Eager finds the eager limit: the longest message whose send completes before its receive is posted.
//
//	hcarun -np 2 eager
//	HCAMPI_EAGER_LIMIT=1000 hcarun -np 2 eager
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/softhca/softhca/mpi"
)

const longestTried = 4 << 20

func main() {
	log.SetFlags(0)
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = search(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func search(world *mpi.Comm) error {
	if world.Size() != 2 {
		return errors.New("usage: hcarun -np 2 eager")
	}
	buf := make([]byte, longestTried)
	low, high := -1, longestTried+1 // the longest that is known to be eager, and the shortest that is not
	for high-low > 1 {
		size := (low + high) / 2
		switch eager, err := isEager(world, buf[:size]); {
		case err != nil:
			return err
		case eager:
			low = size
		default:
			high = size
		}
	}
	switch {
	case world.Rank() != 0:
	case low < 0:
		fmt.Println("every send waits for its receive")
	case low == longestTried:
		fmt.Printf("the eager limit is at least %d B\n", low)
	default:
		fmt.Printf("the eager limit is %d B\n", low)
	}
	return nil
}

// isEager has rank 0 send, and rank 1 receive only once it has heard the verdict.
func isEager(world *mpi.Comm, buf []byte) (bool, error) {
	dest, source := 1, mpi.ProcNull
	if world.Rank() == 1 {
		dest, source = mpi.ProcNull, 0
	}
	send := mpi.Isend(world, buf, dest, 0)
	if err := mpi.Barrier(world); err != nil { // its messages leave after that one, if that can
		return false, err
	}
	_, complete, err := send.Test()
	verdict := []bool{complete}
	if err == nil {
		err = mpi.Bcast(world, verdict, 0)
	}
	if err == nil {
		err = mpi.WaitAll(send, mpi.Irecv(world, buf, source, 0))
	}
	return verdict[0], err
}
