// Package verbs is the InfiniBand verbs API, on the adapters that hcad emulates.
// Its names follow libibverbs.
//
// A program opens a [Device], and makes a protection domain ([PD]), a completion
// queue ([CQ]), memory regions ([MR]) and a queue pair ([QP]). It swaps an
// [Endpoint] with its peer by any means, connects, posts work requests, and polls
// their completions.
//
// # Finding the daemon
//
// [Open] connects to Config.Socket, else to $HCAD_SOCKET, else to the socket on
// which a plain hcad listens. It never starts a daemon: run hcad, or the program
// under "hcad exec", or use package hca or verbstest.
//
// With HCAD_DIRECT=false in the environment, the daemon executes all requests to
// and from this process, and no peer maps its memory.
//
// # Errors
//
// The error of a call matches, with [errors.Is], the [syscall.Errno] that hardware
// gives, and names the cause in words. It matches ENODEV once the daemon has gone.
// A work request fails through its completion, whose [Status] is an error too;
// [QP.Explain] then says why.
//
// # Handles
//
// Every handle is safe for concurrent use. Closing one twice is harmless, and so is
// closing the nil one that a failed call returns. Closing one that is in use fails with
// EBUSY, and [Device.Close] releases them all.
//
// Posting and polling allocate nothing.
package verbs
