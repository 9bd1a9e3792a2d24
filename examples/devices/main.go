// Devices lists the adapters and their ports, in the manner of ibv_devinfo.
//
// From the root of the repository:
//
//	go run ./cmd/hcad exec -- go run ./examples/devices
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/softhca/softhca/verbs"
)

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	devices, err := verbs.Devices(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, info := range devices {
		if err := describe(ctx, info); err != nil {
			log.Fatal(err)
		}
	}
}

func describe(ctx context.Context, info verbs.DeviceInfo) error {
	dev, err := verbs.Open(ctx, info.Name, nil)
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()

	fmt.Printf("%s: GUID %v\n", info.Name, info.GUID)
	for port := 1; port <= info.Ports; port++ {
		attr, err := dev.QueryPort(port)
		if err != nil {
			return err
		}
		gid, err := dev.QueryGID(port, 0)
		if err != nil {
			return err
		}
		fmt.Printf("  port %d: %v, %v, MTU %v, LID %d, GID %v\n", port, attr.State, attr.LinkLayer, attr.ActiveMTU, attr.LID, gid)
	}
	return nil
}
