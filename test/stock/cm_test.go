//go:build linux

package stock

import "testing"

func TestConnectionManagerExamples(t *testing.T) {
	need(t, "rping", "ucmatose", "udaddy", "rdma_server", "rdma_client")
	for _, c := range []struct {
		name, server, client, says string
		bytes                      uint64
	}{
		{"rping", "rping -s -V -C 5 -S 9000", "rping -c -V -v -C 5 -S 9000 -a", "rdma-ping-4:", 2 * 5 * 9000},
		{"rping with its own queue pair", "rping -s -q -V -C 5 -S 9000", "rping -c -q -V -v -C 5 -S 9000 -a", "rdma-ping-4:", 2 * 5 * 9000},
		{"ucmatose", "ucmatose -C 10 -S 1000", "ucmatose -C 10 -S 1000 -s", "data transfers complete", 2 * 10 * 1000},
		{"ucmatose with migration", "ucmatose -m -C 10 -S 1000", "ucmatose -m -C 10 -S 1000 -s", "migrating to new event channel", 2 * 10 * 1000},
		{"udaddy", "udaddy -C 10 -S 1000", "udaddy -C 10 -S 1000 -s", "data transfers complete", 2 * 10 * 1000},
		{"rdma_server", "rdma_server", "rdma_client -s", "rdma_client: end 0", 2 * 16},
	} {
		t.Run(c.name, func(t *testing.T) {
			user := newUser(t)
			server := start(t, user, c.server)
			awaitListener(t, user, server)
			wantWords(t, succeed(t, start(t, user, c.client+" "+loopback)), c.says)
			succeed(t, server)
			wantCarried(t, user, c.bytes, c.bytes)
		})
	}
}

// The sender destroys its address handle as soon as it has posted.
func TestMckeyReachesEveryMember(t *testing.T) {
	need(t, "mckey")
	const line = "mckey -m 239.1.2.3 -C 500 -S 1000 -b " + loopback
	user := newUser(t)
	first, second := start(t, user, line), start(t, user, line)
	first.AwaitOutput("joined")
	second.AwaitOutput("joined")
	succeed(t, start(t, user, line+" -s -o")) // as a member that only sends
	wantWords(t, succeed(t, first), "data transfers complete")
	wantWords(t, succeed(t, second), "data transfers complete")
	wantCarried(t, user, 500*1000, 2*500*1000)
}
