//go:build linux

package stock

import (
	"regexp"
	"strings"
	"sync"
	"testing"
)

const qperfPort = 19765

var qperfResult = regexp.MustCompile(`(?m)^ +(bw|recv_bw|latency|msg_rate) += +[0-9.,]*[1-9]`)

// No test of qperf's is shorter than a second, so several servers share them, however few the cores are.
func TestQperf(t *testing.T) {
	need(t, "qperf")
	var running sync.WaitGroup
	for name, tests := range map[string]string{
		"RC":      "rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat rc_rdma_write_poll_lat",
		"UC":      "uc_bw uc_bi_bw uc_lat uc_rdma_write_bw uc_rdma_write_lat uc_rdma_write_poll_lat",
		"UD":      "ud_bw ud_bi_bw ud_lat",
		"atomics": "rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add",
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { runQperf(t, strings.Fields(tests)) }) })
	}
	running.Wait()
}

func runQperf(t *testing.T, tests []string) {
	user := newUser(t)
	user.AwaitTCP(start(t, user, "qperf"), qperfPort)
	for _, test := range tests {
		before := user.Counts().PacketsReceived
		// This always draws an explanation: qperf frees its protection domain before its region, and ignores the EBUSY.
		client := start(t, user, "qperf "+loopback+" --time 1 --timeout 30 "+test)
		status := client.AwaitExit()
		if packets := user.Counts().PacketsReceived - before; status != 0 || packets == 0 || !qperfResult.MatchString(client.Written()) {
			t.Errorf("%s ended with status %d, after %d packets through the daemon", test, status, packets)
		}
	}
}
