// Links prints a daemon's fabric.Status as JSON. A client trusts only its own user's daemon, so a test that is root needs this.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/softhca/softhca/internal/cluster"
)

func main() {
	c, err := cluster.Ask(context.Background(), "")
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(c.Status)
	}
	if err != nil {
		log.Fatal(err)
	}
}
