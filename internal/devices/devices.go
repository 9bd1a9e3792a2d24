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

type key struct{ socket, name string }

var (
	mu   sync.Mutex
	open = map[key]*verbs.Device{}
)

// Shared returns the process's opening of a device.
func Shared(ctx context.Context, socket, name string) (*verbs.Device, error) {
	mu.Lock()
	defer mu.Unlock()
	if d := open[key{socket, name}]; d != nil {
		// It may have been closed, or its daemon replaced.
		if _, err := d.QueryGID(1, 0); err == nil {
			return d, nil
		}
	}
	d, err := verbs.Open(ctx, name, &verbs.Config{Socket: socket})
	if err == nil {
		open[key{socket, name}] = d
	}
	return d, err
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
