// Deadlock has two ranks swap messages by both sending first. That works up to the eager limit, and
// beyond it each Send waits for the other's Recv. Any of three cures works at every size.
//
//	hcarun -np 2 deadlock              # ends with a report of who waits for whom
//	hcarun -np 2 deadlock --bytes 100  # the same mistake goes unnoticed
//	hcarun -np 2 deadlock --cure order
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/softhca/softhca/mpi"
)

var (
	size = flag.Int("bytes", 1<<20, "the length of each message")
	cure = flag.String("cure", "none", "none, order, sendrecv or nonblocking")
)

var swaps = map[string]func(world *mpi.Comm, out, in []byte, other int) error{
	"none": sendFirst, "order": inOrder, "sendrecv": atOnce, "nonblocking": nonblocking,
}

func sendFirst(world *mpi.Comm, out, in []byte, other int) error {
	if err := mpi.Send(world, out, other, 0); err != nil {
		return err
	}
	_, err := mpi.Recv(world, in, other, 0)
	return err
}

// inOrder lets only one of the two send first.
func inOrder(world *mpi.Comm, out, in []byte, other int) error {
	if world.Rank() < other {
		return sendFirst(world, out, in, other)
	}
	if _, err := mpi.Recv(world, in, other, 0); err != nil {
		return err
	}
	return mpi.Send(world, out, other, 0)
}

// atOnce leaves the order to the library.
func atOnce(world *mpi.Comm, out, in []byte, other int) error {
	_, err := mpi.Sendrecv(world, out, other, 0, in, other, 0)
	return err
}

// nonblocking starts both, and only then waits.
func nonblocking(world *mpi.Comm, out, in []byte, other int) error {
	return mpi.WaitAll(mpi.Irecv(world, in, other, 0), mpi.Isend(world, out, other, 0))
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = run(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func run(world *mpi.Comm) error {
	swap := swaps[*cure]
	if swap == nil || world.Size() != 2 || *size < 0 {
		return errors.New("usage: hcarun -np 2 deadlock [--bytes N] [--cure none|order|sendrecv|nonblocking]")
	}
	if err := swap(world, make([]byte, *size), make([]byte, *size), 1-world.Rank()); err != nil {
		return err
	}
	fmt.Printf("rank %d has swapped %d B\n", world.Rank(), *size)
	return nil
}
