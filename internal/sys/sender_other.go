//go:build !linux || !(amd64 || arm64)

package sys

import "syscall"

// WatchSender does nothing here.
func WatchSender(syscall.Signal) {}

// SentByKernel cannot tell here, and assumes so.
func SentByKernel(syscall.Signal) bool { return true }
