// Package cluster tests that every front end puts programs on the hosts of an emulated fabric.
package cluster
