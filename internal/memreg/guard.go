package memreg

import (
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// A call that takes longer than patience is given up. The wait comes in two parts,
// so that a pause of the whole daemon does not look like a call that hangs.
const patience = 500 * time.Millisecond

var errStuck = errs.New(syscall.ETIMEDOUT, "an access to this user's memory has been blocked for over %v, as by a file system that does not answer", patience)

// Guard makes the system calls that an untrusted user could block for ever, as
// with memory that a FUSE file backs. They run on a thread that can be left
// behind, with a buffer of its own, so a call that ends late touches nobody else.
// The caller serialises all calls.
type Guard struct {
	jobs  chan func()
	done  chan struct{}
	timer *time.Timer
	stuck bool

	// The copy in progress.
	copyJob func()
	file    sys.FD
	buffer  []byte
	addr    uint64
	write   bool
	err     error
}

// NewGuard starts a Guard.
func NewGuard() *Guard {
	g := &Guard{jobs: make(chan func()), done: make(chan struct{}, 1), timer: time.NewTimer(patience)}
	g.copyJob = func() { g.err = g.file.CopyAt(g.buffer, g.addr, g.write) }
	go func() {
		for job := range g.jobs {
			job()
			g.done <- struct{}{}
		}
	}()
	return g
}

// Close ends the Guard, once any call that it has left behind returns.
func (g *Guard) Close() { close(g.jobs) }

// Ready returns an error while a call that was given up is still blocked.
func (g *Guard) Ready() error {
	if g.stuck {
		select {
		case <-g.done:
			g.stuck = false
		default:
			return errStuck
		}
	}
	return nil
}

// Do runs job. After an error, job either has not started or is still running.
func (g *Guard) Do(job func()) error {
	if err := g.Ready(); err != nil {
		return err
	}
	g.jobs <- job
	for range 2 {
		g.timer.Reset(patience / 2)
		select {
		case <-g.done:
			g.timer.Stop()
			return nil
		case <-g.timer.C:
		}
	}
	g.stuck = true
	return errStuck
}

func (g *Guard) copyAt(file sys.FD, b []byte, addr uint64, write bool) error {
	for ; len(b) > 0; b, addr = b[len(g.buffer):], addr+uint64(len(g.buffer)) {
		if err := g.Ready(); err != nil {
			return err
		}
		if g.buffer == nil {
			g.buffer = make([]byte, bounceSize)
		}
		g.file, g.buffer, g.addr, g.write = file, g.buffer[:min(len(b), bounceSize)], addr, write
		if write {
			copy(g.buffer, b)
		}
		if err := g.Do(g.copyJob); err != nil {
			return err
		}
		if g.err != nil {
			return g.err
		}
		if !write {
			copy(b, g.buffer)
		}
	}
	return nil
}
