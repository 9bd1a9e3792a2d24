//go:build !linux

package child

import "os"

// The daemon refuses to start here, so there is never a child to signal.

var passedOn []os.Signal

func SentByTerminal(os.Signal, int) bool { return false }
