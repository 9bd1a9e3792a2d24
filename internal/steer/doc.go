// Package steer is the adapter's receive steering: eBPF programs on a link's sockets, which
// hand each packet to a worker by its destination queue pair, and drop what the daemon would.
//
// The kernel drops only what it is sure of. All else reaches user space, which checks
// everything again, so the programs change the cost of a packet and never its fate.
package steer
