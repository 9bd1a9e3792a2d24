// Package ranks tests package mpi's collectives, communicators, datatypes, files and windows through its API,
// with goroutines as ranks: on one host, and between two over UDP.
package ranks
