//go:build linux

package frameworks

import (
	"strconv"
	"testing"
)

func TestLibfabricPingPong(t *testing.T) {
	need(t, "fi_pingpong")
	const port, rounds = 47592, 5
	onEachFabric(t, func(t *testing.T, f fabric) {
		for _, c := range []struct {
			provider, endpoint string
			bytes              int
		}{
			{"verbs", "msg", 64},
			{"verbs", "msg", 65536},
			{"verbs", "dgram", 512},
			{"verbs;ofi_rxm", "rdm", 1 << 20}, // by rendezvous
			{"verbs;ofi_rxd", "rdm", 8192},
		} {
			t.Run(c.provider+"/"+c.endpoint+"/"+strconv.Itoa(c.bytes), func(t *testing.T) {
				f.carries(t, func() int {
					f.pair(t, port, "fi_pingpong", "-p", c.provider, "-e", c.endpoint, "-c", "-S", strconv.Itoa(c.bytes), "-I", strconv.Itoa(rounds))
					return 2 * rounds * c.bytes
				})
			})
		}
	})
}
