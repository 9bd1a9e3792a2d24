//go:build linux && !race

package rdmacm_test

import (
	"io"
	"net"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

// The count takes in the fabric's daemons, which are in this process.
func TestStreamAllocatesNothing(t *testing.T) {
	if rig.Strict() {
		t.Skip("each post is a call to the daemon")
	}
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		a, b, data := s.dial(t), s.accept(t), make([]byte, 5000)
		pass := func(from, to net.Conn) {
			_, err := from.Write(data)
			if _, errRead := io.ReadFull(to, data); err != nil || errRead != nil {
				t.Fatal(err, errRead)
			}
		}
		if n := testing.AllocsPerRun(200, func() { pass(a, b); pass(b, a) }); n > 0 {
			t.Errorf("a round trip makes %v allocations", n)
		}
	})
}
