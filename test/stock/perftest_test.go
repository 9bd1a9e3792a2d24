//go:build linux

package stock

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

const (
	iterations = 5 // the fewest that perftest takes
	atomicSize = 8
)

var perftests = []string{
	"ib_send_bw", "ib_send_lat", "ib_write_bw", "ib_write_lat", "ib_read_bw", "ib_read_lat", "ib_atomic_bw", "ib_atomic_lat",
}

func perftest(program, flags string) string {
	return fmt.Sprintf("%s -F -n %d %s ", program, iterations, flags)
}

// wantRows checks that a report has a row for each size, and returns the bytes that they stand for.
func wantRows(t *testing.T, report string, sizes ...uint64) (bytes uint64) {
	t.Helper()
	for _, size := range sizes {
		wantWords(t, report, fmt.Sprintf(" %d %d ", size, iterations))
		bytes += size * iterations
	}
	return bytes
}

// wantServed checks that the daemon carried a program's traffic. Atomics have no payload, so their packets are counted.
func wantServed(t *testing.T, user *rig.Account, program string, bytes uint64) {
	t.Helper()
	if !strings.Contains(program, "atomic") {
		wantCarried(t, user, bytes, bytes)
	} else if packets := user.Counts().PacketsReceived; packets < 2*iterations {
		t.Errorf("the daemon received %d packets, want a request and an answer for each of %d atomics", packets, iterations)
	}
}

// hurry makes the user's programs load testdata/hurry.c.
func hurry(t *testing.T, user *rig.Account) {
	t.Helper()
	library := filepath.Join(user.Home, "hurry.so")
	rig.Run(t, exec.Command("cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, "testdata/hurry.c"))
	user.Env = append(user.Env, "LD_PRELOAD="+library)
}

func TestPerftestAtAllSizes(t *testing.T) {
	need(t, perftests...)
	for _, program := range perftests {
		t.Run(program, func(t *testing.T) {
			var sizes []uint64
			for size := uint64(2); size <= 8<<20; size *= 2 {
				sizes = append(sizes, size)
			}
			line := perftest(program, "-a")
			if strings.Contains(program, "atomic") { // these have one size, and refuse -a
				line, sizes = perftest(program, "-A CMP_AND_SWAP"), []uint64{atomicSize}
			}
			user := newUser(t)
			hurry(t, user)
			server := start(t, user, line)
			user.AwaitTCP(server, exchangePort)
			bytes := wantRows(t, succeed(t, start(t, user, line+loopback)), sizes...)
			succeed(t, server)
			wantServed(t, user, program, bytes)
		})
	}
}

func TestPerftestWithTheConnectionManager(t *testing.T) {
	need(t, perftests...)
	for _, program := range perftests {
		t.Run(program, func(t *testing.T) {
			line, size := perftest(program, "-R -s 65536"), uint64(65536)
			if strings.Contains(program, "atomic") {
				line, size = perftest(program, "-R"), atomicSize
			}
			user := newUser(t)
			server := start(t, user, line)
			awaitListener(t, user, server)
			bytes := wantRows(t, succeed(t, start(t, user, line+loopback)), size)
			succeed(t, server)
			wantServed(t, user, program, bytes)
		})
	}
}
