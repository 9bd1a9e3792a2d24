package ctl

import (
	"fmt"
	"os"
	"path/filepath"
)

// The environment variables that clients read.
const (
	// SocketVariable names the daemon's socket.
	SocketVariable = "HCAD_SOCKET"
	// DirectVariable, if false, keeps a process off the direct lane.
	DirectVariable = "HCAD_DIRECT"
)

// DefaultSocket returns where this user's daemon listens unless told otherwise.
func DefaultSocket() string {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("softhca-%d", os.Getuid()))
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); runtime != "" {
		dir = filepath.Join(runtime, "softhca")
	}
	return filepath.Join(dir, "hcad.sock")
}

// Socket returns path, or else $HCAD_SOCKET, or else the default.
func Socket(path string) string {
	if path == "" {
		path = os.Getenv(SocketVariable)
	}
	if path == "" {
		path = DefaultSocket()
	}
	return path
}
