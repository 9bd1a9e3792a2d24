// Package observe tests what shows a running daemon from outside: eBPF steering, metrics and capture.
package observe
