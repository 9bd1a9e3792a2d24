// Package soak runs mixed traffic on every path through long-lived daemons, while clients are killed and packets lost.
// By default it lasts a few seconds. Before a release:
//
//	go test ./test/soak -v -soak 20m -timeout 30m
//
// The log gives the seed, which -soak-seed takes. It decides the kills, the faults and the data, but not the timing.
package soak
