//go:build amd64 || arm64

package sys

// Prefetch starts to fetch up to three cache lines for writing; the first address
// of 0 ends the list. It is only a hint, so any address will do.
func Prefetch(a, b, c uintptr)

// PrefetchRead starts to fetch one cache line for reading.
func PrefetchRead(addr uintptr)
