// Count prints a daemon's counts as JSON. A client trusts only its own user's daemon, so a test that is root needs this.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/softhca/softhca/internal/ctl"
)

func main() {
	counts, err := ctl.Count(context.Background(), "")
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(counts)
	}
	if err != nil {
		log.Fatal(err)
	}
}
