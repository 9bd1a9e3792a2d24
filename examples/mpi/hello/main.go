// Hello has every rank say who and where it is.
//
//	hcarun -np 4 hello
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/softhca/softhca/mpi"
)

func main() {
	world, err := mpi.Init(context.Background(), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("hello from rank %d of %d on %s\n", world.Rank(), world.Size(), world.ProcessorName())
	if err := world.Finalize(); err != nil {
		log.Fatal(err)
	}
}
