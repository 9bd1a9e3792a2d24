// Package jobs tests MPI jobs whose ranks are processes: the examples, diagnosis, and failing hosts.
package jobs
