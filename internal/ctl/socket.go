package ctl

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/softhca/softhca/internal/sys"
)

// The environment variables that clients read.
const (
	// SocketVariable names the daemon's socket.
	SocketVariable = "HCAD_SOCKET"
	// HostVariable names the host of the daemon's fabric that a process is on.
	HostVariable = "HCAD_HOST"
	// DirectVariable, if false, keeps a process off the direct lane.
	DirectVariable = "HCAD_DIRECT"
	// ExplainVariable, if true, has the C libraries say on standard error why a call failed.
	ExplainVariable = "HCAD_EXPLAIN"
)

// Host returns name, or else $HCAD_HOST. Empty means the first host.
func Host(name string) string {
	return strings.TrimSpace(cmp.Or(name, os.Getenv(HostVariable)))
}

// DefaultSocket returns where this user's daemon listens unless told otherwise.
func DefaultSocket() string {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("softhca-%d", os.Getuid()))
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); runtime != "" {
		dir = filepath.Join(runtime, "softhca")
	}
	return filepath.Join(dir, "hcad.sock")
}

// SystemSocket is where a system-wide daemon listens unless told otherwise.
const SystemSocket = "/run/softhca/hcad.sock"

// Find is Socket for a client, which turns to a system-wide daemon if its user has none.
func Find(path string) string {
	if path == "" && os.Getenv(SocketVariable) == "" && !exists(DefaultSocket()) && exists(SystemSocket) {
		return SystemSocket
	}
	return Socket(path)
}

// remedy says what to do when nothing listens at path, which depends on where that came from.
func remedy(path string) string {
	const private = `run this program with "hcad exec -- PROGRAM"`
	switch path {
	case os.Getenv(SocketVariable):
		return ", which comes from " + SocketVariable + "; start hcad there, correct or unset the variable, or " + private
	case Find(""):
		return "; start hcad, " + private + ", or set " + SocketVariable
	}
	return "; start hcad there, or correct the path"
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// trusted reports whether a client may hand its memory to the user who listens at
// path: itself, root, or a user to whom root has given the socket's directory.
func trusted(path string, listener int) bool {
	if listener == os.Geteuid() || listener == 0 {
		return true
	}
	onlyWrittenBy := func(dir string, uid int) bool {
		info, err := os.Stat(dir)
		return err == nil && sys.Owner(info) == uid && info.Mode()&0o022 == 0
	}
	path, err := filepath.EvalSymlinks(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	dir := filepath.Dir(path)
	return err == nil && onlyWrittenBy(dir, listener) && onlyWrittenBy(filepath.Dir(dir), 0)
}

// LockSuffix names the file beside a socket that its daemon keeps locked.
const LockSuffix = ".lock"

// RemoveAbandoned removes a socket and its lock, unless a live daemon has them.
func RemoveAbandoned(socket string) {
	if socket == "" {
		return
	}
	lock, err := os.Open(socket + LockSuffix)
	if err != nil {
		return
	}
	defer lock.Close()
	locked, _ := sys.TryLock(lock)
	held, _ := lock.Stat()
	if current, _ := os.Stat(lock.Name()); locked && os.SameFile(held, current) {
		if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == os.ModeSocket {
			_ = os.Remove(socket) // the next daemon can replace what is left
		}
		_ = os.Remove(lock.Name())
	}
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
