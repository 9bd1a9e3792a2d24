//go:build !amd64 && !arm64

package sys

// Prefetch is a hint that this processor does not get.
func Prefetch(_, _, _ uintptr) {}

// PrefetchRead is another.
func PrefetchRead(uintptr) {}
