//go:build amd64 || arm64

package sys

// Prefetch starts to fetch one cache line for reading and two for writing. It is
// only a hint, so any address will do.
func Prefetch(read, write1, write2 uintptr)
