//go:build linux

package frameworks

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestUCXPerftest(t *testing.T) {
	need(t, "ucx_perftest")
	const port, rounds = 13337, 20
	onEachFabric(t, func(t *testing.T, f fabric) {
		for _, c := range []struct {
			transport, test, layout string
			bytes                   int
		}{
			{"rc_verbs", "am_lat", "short", 8},
			{"rc_verbs", "am_bw", "bcopy", 4096},
			{"rc_verbs", "put_lat", "short", 8},
			{"rc_verbs", "put_bw", "zcopy", 65536},
			{"rc_verbs", "get", "zcopy", 65536},
			{"rc_verbs", "fadd", "short", 8},
			{"rc_verbs", "cswap", "short", 8},
			{"ud_verbs", "am_lat", "short", 8},
			{"ud_verbs", "am_bw", "bcopy", 1000},
			{"ud_verbs", "am_bw", "zcopy", 1000},
		} {
			t.Run(c.transport+"/"+c.test+"/"+c.layout, func(t *testing.T) {
				f.carries(t, func() traffic {
					f.pair(t, port, "ucx_perftest", strings.Fields(fmt.Sprintf("-d hca0:1 -x %s -t %s -D %s -s %d -n %d -w 1",
						c.transport, c.test, c.layout, c.bytes, rounds))...)
					if c.test == "fadd" || c.test == "cswap" {
						return traffic{packets: 2 * rounds}
					}
					return traffic{rounds, rounds * c.bytes}
				})
			})
		}
		// The layer above picks its protocols itself.
		for _, transports := range []string{"rc_verbs,ud_verbs", "ud_verbs"} {
			t.Run(transports+"/tag_bw", func(t *testing.T) {
				const bytes = 300_000
				f.carries(t, func() traffic {
					f.pair(t, port, "env", "UCX_TLS="+transports, "ucx_perftest", "-t", "tag_bw", "-s", strconv.Itoa(bytes), "-n", strconv.Itoa(rounds), "-w", "1")
					return traffic{rounds, rounds * bytes}
				})
			})
		}
	})
}

// UCX connects to an IP address through rdma_cm, with queue pairs that it moves between states itself.
func TestUCXConnectsByAddress(t *testing.T) {
	need(t, "cc")
	const source, bytes = "/usr/share/doc/libucx-dev/examples/ucp_client_server.c", 100_000
	if _, err := os.Stat(source); err != nil {
		rig.Lacking(t, "%s is not installed", source)
	}
	onEachFabric(t, func(t *testing.T, f fabric) {
		program := filepath.Join(f.server.Home, "program")
		rig.Run(t, exec.Command("cc", "-o", program, source, "-lucp", "-lucs"))
		command := []string{"UCX_TLS=rc_verbs,ud_verbs", "UCX_SOCKADDR_TLS_PRIORITY=rdmacm", "stdbuf", "-oL", program, "-s", strconv.Itoa(bytes)}
		f.carries(t, func() traffic {
			server := rig.Start(t, f.server.Command("env", command...))
			server.AwaitOutput("Waiting for connection")
			succeeds(t, rig.Start(t, f.client.Command("env", append(command, "-a", f.server.Machine.IPv4.String())...)))
			server.AwaitOutput("UCP TEST SUCCESS")
			return traffic{bytes: bytes}
		})
	})
}
