// Package onesided tests package mpi's windows through its API: on one host, and between two over UDP.
package onesided
