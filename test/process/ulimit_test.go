//go:build linux

package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
)

// limits leave room for a few devices and regions, above what process pid has.
var limits = map[string]struct {
	errno syscall.Errno
	lower func(t failer, pid, variant int)
}{
	"-n": {syscall.EMFILE, func(t failer, pid, variant int) {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		check(t, err)
		setLimit(t, pid, unix.RLIMIT_NOFILE, uint64(len(open)+variant))
	}},
	"-f": {syscall.EFBIG, func(t failer, pid, variant int) { setLimit(t, pid, unix.RLIMIT_FSIZE, uint64(variant%2)<<20) }},
	"-v": {syscall.ENOMEM, func(t failer, pid, variant int) {
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		check(t, err)
		var pages int
		check(t, errorOf(fmt.Sscan(string(statm), &pages)))
		setLimit(t, pid, unix.RLIMIT_AS, uint64(pages*os.Getpagesize()+(2+variant)<<28))
	}},
}

func setLimit(t failer, pid, resource int, value uint64) {
	check(t, unix.Prlimit(pid, resource, &unix.Rlimit{Cur: value, Max: value}, nil))
}

// useUp makes objects until one is refused, and checks that the refusal names the limit and its process.
func useUp(t failer, cfg *verbs.Config, flag string, pid int) {
	var err error
	for err == nil {
		var device *verbs.Device
		if device, err = verbs.Open(context.Background(), "", cfg); err != nil {
			break
		}
		defer device.Close()
		pd, pdErr := device.AllocPD()
		check(t, pdErr)
		_, err = pd.AllocMR(1<<20, verbs.AccessLocalWrite)
	}
	if !errors.Is(err, limits[flag].errno) || !strings.Contains(err.Error(), "ulimit "+flag) || !strings.Contains(err.Error(), fmt.Sprint("pid ", pid)) {
		t.Fatalf("the refusal is %q; want %v, for ulimit %s of pid %d", err, limits[flag].errno, flag, pid)
	}
}

func init() {
	for flag, limit := range limits {
		roles["ulimit "+flag] = func(t failer) {
			<-time.After(time.Millisecond) // Go's runtime opens its poller for the first timer, and crashes if it cannot
			limit.lower(t, os.Getpid(), countArgument(t))
			useUp(t, nil, flag, os.Getpid())
		}
	}
}

func TestARefusalNamesItsLimit(t *testing.T) {
	// Each variant runs out at another call.
	for flag, variants := range map[string]int{"-n": 12, "-f": 2, "-v": 5} {
		t.Run(flag, func(t *testing.T) {
			if flag == "-v" && raceDetecting() {
				t.Skip("the race detector maps memory of its own")
			}
			t.Parallel()
			for variant := range variants {
				d := startDaemon(t)
				run(t, d.asClient("ulimit "+flag, variant), 0)
				d = startDaemon(t)
				limits[flag].lower(t, d.pid, variant)
				useUp(t, &verbs.Config{Socket: d.socket}, flag, d.pid)
			}
		})
	}
}
