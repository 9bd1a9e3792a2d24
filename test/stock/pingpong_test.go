//go:build linux

package stock

import (
	"fmt"
	"strings"
	"testing"
)

// exchangePort is where the pingpongs and perftest swap addresses over TCP.
const exchangePort = 18515

func TestPingPongs(t *testing.T) {
	const rounds, size = 20, 2048
	programs := []string{"ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"}
	need(t, programs...)
	for _, program := range programs {
		for _, flags := range []string{"-c", "-c -e"} {
			t.Run(program+" "+flags, func(t *testing.T) {
				user := newUser(t)
				line := fmt.Sprintf("%s %s -n %d -s %d", program, flags, rounds, size)
				server := start(t, user, line)
				user.AwaitTCP(server, exchangePort)
				for _, output := range []string{succeed(t, start(t, user, line+" "+loopback)), succeed(t, server)} {
					wantWords(t, output, fmt.Sprint(rounds, " iters in"))
					if strings.Contains(output, "invalid data") { // which leaves the status 0
						t.Error("the data is wrong")
					}
				}
				wantCarried(t, user, 2*rounds*size, 2*rounds*size)
			})
		}
	}
}
