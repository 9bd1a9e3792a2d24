// Package mpi is the Message Passing Interface, in pure Go, on the verbs API.
//
// A program calls [Init], and is started by hcarun or Hydra, through PMI-1; alone, it is a world
// of one. A test calls [Run], whose ranks are goroutines.
//
// Names and the order of arguments follow the standard. Go has no generic methods, so
// calls that move data are functions, whose first argument is the communicator. A buffer
// is a slice of numbers, bools, or arrays and structs of those, and its length is the count.
//
// Any goroutine may make any call at any time (MPI_THREAD_MULTIPLE). As in the standard,
// collectives on one communicator must be called in the same order by all ranks. When a
// blocking call returns, for whatever reason, the library has finished with its buffers.
//
// Calls return errors (MPI_ERRORS_RETURN). A bad argument matches EINVAL, and changes
// nothing. After [ErrAborted], [ErrDeadlock] or [ErrDisagree] the rank's calls all fail.
// A nil handle, such as [Comm.Split] and [Improbe] can return, may be freed. Any other use of one is
// a bad argument; a method with no error to return, such as [Comm.Rank], panics with that error.
package mpi
