package sys

// Where the kernel has no way to write another process's memory, as in older releases of gVisor, a thread of that process
// is the daemon's agent. They share a socket of sequenced packets, on which each copy is these messages:
//
//  1. The daemon sends an AgentRequest and then, for a write, the bytes.
//  2. The agent answers with one message: a byte that is 0 or an errno and then, for a read that succeeds, the bytes.
//
// The agent passes the address straight to the kernel, so a bad one is an error and not a crash.

// AgentRequest asks an agent for one copy.
type AgentRequest struct {
	Addr   uint64
	Length uint32
	Write  uint32
}
