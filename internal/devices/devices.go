// Package devices holds the devices that rdmacm opens for the whole process.
//
// They stay open, as in librdmacm: programs keep memory and queues on them after their last
// connection has gone.
package devices

import (
	"context"
	"sync"

	"github.com/softhca/softhca/verbs"
)

type key struct{ socket, host, name string }

var (
	mu   sync.Mutex
	open = map[key]*verbs.Device{}
)

// Shared returns the process's opening of a device.
func Shared(ctx context.Context, socket, host, name string) (*verbs.Device, error) {
	// No lock is held over a call, so that a stopped daemon holds up no user of another.
	k := key{socket, host, name}
	mu.Lock()
	old := open[k]
	mu.Unlock()
	if old != nil {
		// It may have been closed, or its daemon replaced.
		if _, err := old.QueryGID(1, 0); err == nil {
			return old, nil
		}
	}
	d, err := verbs.Open(ctx, name, &verbs.Config{Socket: socket, Host: host})
	if err != nil {
		return nil, err
	}
	kept := replace(k, old, d)
	if kept != d {
		_ = d.Close() // it cannot fail
	}
	return kept, nil
}

// replace returns the device that is shared from now on, which is d unless another caller was first.
func replace(k key, old, d *verbs.Device) *verbs.Device {
	mu.Lock()
	defer mu.Unlock()
	if open[k] == old || open[k] == nil {
		open[k] = d
	}
	return open[k]
}

// Release closes the devices of one daemon.
func Release(socket string) {
	mu.Lock()
	defer mu.Unlock()
	for k, d := range open {
		if k.socket == socket {
			_ = d.Close() // it cannot fail
			delete(open, k)
		}
	}
}
