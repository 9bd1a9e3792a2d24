//go:build linux

package memreg_test

import (
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ring"
)

// A bind can still be in a send queue when its window is closed, and another is made.
func TestLateBindCannotReachTheNextWindow(t *testing.T) {
	o := newOwner(t, nil)
	var closed ib.RKey
	for range 1000 {
		key, err := o.AllocWindow(pd, ib.MWType1)
		must(t, err)
		if o.Bind(o.Space().Domain(pd), ring.Bind{Window: closed, NewKey: closed.Next()}) == nil && closed != 0 {
			t.Fatalf("a bind for the closed window %v was done to %v", closed, key)
		}
		o.FreeWindow(key)
		closed = key
	}
}
