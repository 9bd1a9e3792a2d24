// Package process tests softhca across real processes and sockets: the commands,
// the examples, and what happens when a process is stopped, killed or replaced.
package process
