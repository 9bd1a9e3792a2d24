//go:build linux

package hca_test

import (
	"context"
	"fmt"
	"log"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbs"
)

// A program that brings its own adapter needs no daemon. Its children attach too,
// if they have HCAD_SOCKET set to daemon.Socket().
func ExampleStart() {
	daemon, err := hca.Start(nil)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = daemon.Close() }()

	dev, err := verbs.Open(context.Background(), "", &verbs.Config{Socket: daemon.Socket()})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = dev.Close() }()

	port, err := dev.QueryPort(1)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(dev.Info().Name, port.State, port.LinkLayer)
	// Output: hca0 ACTIVE InfiniBand
}
