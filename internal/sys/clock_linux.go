package sys

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Monotonic returns CLOCK_MONOTONIC in nanoseconds, which all processes share, without a system call.
func Monotonic() int64 { return int64(time.Since(boot())) }

// boot is that clock's zero as a time.Time, whose own reading of the clock is hidden.
// The tightest of a few samples pins it to some tens of nanoseconds.
var boot = sync.OnceValue(func() (zero time.Time) {
	tightest := time.Duration(1<<63 - 1)
	for range 16 {
		var now unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has it
		if took := time.Since(before); took < tightest {
			tightest, zero = took, before.Add(took/2-time.Duration(now.Nano()))
		}
	}
	return zero
})
