// Package scratch makes temporary directories that another process can remove once their owner has died.
//
// The owner holds a lock on its directory, which the kernel releases however the owner ends.
package scratch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/softhca/softhca/internal/sys"
)

// prefix differs between machines, which may share a file system but not its locks.
var prefix = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sum := sha256.Sum256(boot)
	return fmt.Sprintf("softhca-x%x-", sum[:4])
})

// Dir is a directory that only its owner can enter.
type Dir struct{ lock *os.File }

// Make sweeps parent, and makes a new directory in it.
func Make(parent string) (*Dir, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	Sweep(parent)
	for {
		path, err := os.MkdirTemp(parent, prefix())
		if err != nil {
			return nil, err
		}
		// Until it is locked, another process may sweep it.
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, errors.Join(err, os.Remove(path))
		}
		locked, unsupported := sys.TryLock(f)
		if _, err := os.Lstat(path); err == nil && (locked || unsupported != nil) {
			return &Dir{f}, nil
		}
		_ = f.Close()
	}
}

// Path is absolute.
func (d *Dir) Path() string { return d.lock.Name() }

// Remove removes the directory and all that is in it.
func (d *Dir) Remove() error { return errors.Join(os.RemoveAll(d.Path()), d.lock.Close()) }

// Sweep removes this user's directories in parent whose owners have died.
func Sweep(parent string) {
	entries, _ := os.ReadDir(parent) // what cannot be seen or removed is left for a later sweep
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix()) {
			continue
		}
		if info, err := entry.Info(); err == nil && sys.Owner(info) == os.Geteuid() {
			removeUnlocked(filepath.Join(parent, entry.Name()))
		}
	}
}

func removeUnlocked(path string) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close()
	if locked, _ := sys.TryLock(f); locked {
		_ = os.RemoveAll(path)
	}
}
