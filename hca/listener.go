package hca

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/scratch"
	"github.com/softhca/softhca/internal/sys"
)

// listener is a claim on a socket's path.
type listener struct {
	path    string
	fd      sys.FD
	lock    *os.File
	private *scratch.Dir // made for it alone, or nil
}

func listen(path string, everyone, descendants bool) (_ *listener, err error) {
	l := &listener{fd: sys.NoFD}
	if everyone && path == "" {
		return nil, errs.Invalid("a system-wide host needs a Socket that its users can reach")
	}
	if path == "" {
		if l.private, err = scratch.Make(os.TempDir()); err != nil {
			return nil, fmt.Errorf("cannot make a directory for the socket; set TMPDIR to one that you can write: %w", err)
		}
		path = filepath.Join(l.private.Path(), "hcad.sock")
	}
	err = l.claim(path, everyone)
	if err == nil && descendants && l.private != nil {
		// File modes cannot tell a descendant, so that is left to the hello.
		err = errors.Join(os.Chmod(l.path, 0o666), os.Chmod(l.private.Path(), 0o711))
	}
	if err != nil {
		_ = l.close()
		return nil, fmt.Errorf("cannot listen at %s: %w", path, err)
	}
	return l, nil
}

func (l *listener) claim(path string, everyone bool) (err error) {
	// Clients may run in another directory.
	if l.path, err = filepath.Abs(path); err != nil {
		return err
	}
	mode := os.FileMode(0o600)
	if everyone {
		mode, err = 0o666, makePublic(filepath.Dir(l.path))
	} else if path == ctl.DefaultSocket() {
		err = makePrivate(filepath.Dir(path))
	}
	if err != nil {
		return err
	}
	if l.lock, err = lock(l.path + ctl.LockSuffix); errors.Is(err, fs.ErrNotExist) {
		return errs.New(syscall.ENOENT, "its directory does not exist; make that first")
	} else if err != nil {
		return err
	}
	if err := removeStale(l.path); err != nil {
		return err
	}
	l.fd, err = sys.Listen(l.path, mode)
	return err
}

// makePublic makes any missing part of dir so that all can enter it, whatever the umask.
func makePublic(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makePublic(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// makePrivate sees to it that dir exists, and that only this user can enter it.
func makePrivate(dir string) error {
	if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || sys.Owner(info) != os.Geteuid() {
		return errs.New(syscall.EACCES, "%s is not a directory of your own; remove it, or choose another socket", dir)
	}
	return os.Chmod(dir, 0o700)
}

var errLive = errs.New(syscall.EADDRINUSE, "a daemon is already running there; use it, stop it, or choose another socket")

// lock decides between daemons that start at the same moment.
func lock(path string) (*os.File, error) {
	for {
		f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
		if err != nil {
			return nil, err
		}
		locked, err := sys.TryLock(f)
		if err == nil && !locked {
			err = errLive
		}
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		// The last holder may have removed this file just before letting go of it.
		held, _ := f.Stat()
		if current, err := os.Stat(path); err == nil && os.SameFile(held, current) {
			return f, nil
		}
		_ = f.Close()
	}
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errs.New(syscall.EEXIST, "that exists and is not a socket; remove it, or choose another path")
	}
	fd, err := sys.Dial(path)
	fd.Close()
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return errLive
	}
	return os.Remove(path)
}

func (l *listener) close() error {
	var failures []error
	if l.fd != sys.NoFD {
		failures = append(failures, os.RemoveAll(l.path))
		l.fd.Close()
	}
	if l.lock != nil {
		failures = append(failures, os.RemoveAll(l.lock.Name()), l.lock.Close())
	}
	if l.private != nil {
		failures = append(failures, l.private.Remove())
	}
	return errors.Join(failures...)
}
