//go:build !linux

package main

import "os"

// The daemon refuses to start here, so there is never a command to signal.

var passedOn []os.Signal

func sentByTerminal(os.Signal, int) bool { return false }
