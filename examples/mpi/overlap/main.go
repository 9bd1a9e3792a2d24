// Overlap starts a long transfer, works, and then times its wait. Unless something makes progress
// during the work, the transfer is still to do when the wait begins.
//
//	HCAMPI_PROGRESS=false hcarun -np 2 overlap         # overlap is lost
//	HCAMPI_PROGRESS=false hcarun -np 2 overlap --test  # won back by calling Test now and then
//	hcarun -np 2 overlap                               # won back by the progress goroutine
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/softhca/softhca/mpi"
)

var test = flag.Bool("test", false, "call Test between the steps of the work")

const (
	size  = 64 << 20
	steps = 300
	step  = time.Millisecond
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = overlap(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func overlap(world *mpi.Comm) error {
	if world.Size() != 2 {
		return errors.New("usage: hcarun -np 2 overlap [--test]")
	}
	buf := bytes.Repeat([]byte{1}, size)
	if err := mpi.Barrier(world); err != nil {
		return err
	}
	var transfer mpi.Request
	if world.Rank() == 0 {
		transfer = mpi.Isend(world, buf, 1, 0)
	} else {
		transfer = mpi.Irecv(world, buf, 0, 0)
	}

	for range steps {
		time.Sleep(step) // the work
		if *test {
			if _, _, err := transfer.Test(); err != nil {
				return err
			}
		}
	}

	began := world.Wtime()
	if _, err := transfer.Wait(context.Background()); err != nil {
		return err
	}
	if world.Rank() == 1 {
		fmt.Printf("after %v of work, the wait for %d MiB took %.1f ms\n", steps*step, size>>20, (world.Wtime()-began)*1e3)
	}
	return nil
}
