package ctl

// Lease follows a Route. It names the sys.Lease under which the poster's process may store to the peer's memory.
type Lease struct {
	Number uint64
	Slot   uint32 // of its word in the peer's arena
}
