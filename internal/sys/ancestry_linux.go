package sys

import (
	"fmt"
	"os"
	"strconv"
)

// IsDescendant reports whether a process descends from this one.
func IsDescendant(pid int) bool {
	const deepest = 1024 // pids are reused, so the way up might not end
	for i := 0; i < deepest && pid > 1; i++ {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		pid, _ = strconv.Atoi(statusField(status, "PPid")) // 0 if the process has gone
		if pid == os.Getpid() {
			return true
		}
	}
	return false
}
