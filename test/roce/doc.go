// Package roce tests a daemon's RoCEv2 port from the network's side: against a mock peer
// on a loopback address, and between network namespaces.
package roce
