// Package devices holds the devices that rdmacm opens for the whole process.
//
// They stay open, as in librdmacm: programs keep memory and queues on them after their last
// connection has gone.
package devices

import (
	"context"
	"maps"
	"os"
	"sync"

	"github.com/softhca/softhca/verbs"
)

type key struct{ host, name string }

// daemon holds the devices behind one socket, so that a stopped daemon holds up no user of another.
type daemon struct {
	// gate is read-locked while a device is looked for or opened, and locked while all are released.
	gate sync.RWMutex

	mu      sync.Mutex
	current map[key]*verbs.Device
	opened  []*verbs.Device // those too that have failed and been replaced, since the program may still use their memory
}

var (
	mu      sync.Mutex
	daemons = map[string]*daemon{}
)

func daemonAt(socket string) *daemon {
	mu.Lock()
	defer mu.Unlock()
	if daemons[socket] == nil {
		daemons[socket] = &daemon{current: map[key]*verbs.Device{}}
	}
	return daemons[socket]
}

// Shared returns the process's opening of a device.
func Shared(ctx context.Context, socket, host, name string) (*verbs.Device, error) {
	d, k := daemonAt(socket), key{host, name}
	d.gate.RLock()
	defer d.gate.RUnlock()
	d.mu.Lock()
	old := d.current[k]
	d.mu.Unlock()
	if old != nil {
		// It may have been closed, or have failed, or its daemon been replaced.
		if _, err := old.QueryGID(1, 0); err == nil {
			return old, nil
		}
	}
	device, err := verbs.Open(ctx, name, &verbs.Config{Socket: socket, Host: host})
	if err != nil {
		return nil, err
	}
	kept := d.replace(k, old, device)
	if kept != device {
		_ = device.Close() // it cannot fail
	}
	return kept, nil
}

// replace returns the device that is shared from now on, which is fresh unless another caller was first.
func (d *daemon) replace(k key, old, fresh *verbs.Device) *verbs.Device {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current[k] == old {
		d.current[k], d.opened = fresh, append(d.opened, fresh)
	}
	return d.current[k]
}

// Release closes the devices of one daemon, by whatever path its socket was named.
func Release(socket string) { Without(socket, func() {}) }

// Without is Release, and then runs a function while none of that daemon's devices is open or being opened here.
func Without(socket string, run func()) {
	daemonAt(socket) // so that its first opening waits too
	mu.Lock()
	all := maps.Clone(daemons)
	mu.Unlock()
	for path, d := range all {
		if !sameSocket(path, socket) {
			continue
		}
		d.gate.Lock()
		defer d.gate.Unlock()
		for _, device := range d.opened {
			_ = device.Close() // it cannot fail
		}
		clear(d.current)
		d.opened = nil
	}
	run()
}

func sameSocket(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
