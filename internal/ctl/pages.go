package ctl

import "syscall"

// MovePages says where some pages of a pinned MR are. The C library sends it as it keeps them from a call that would take them.
type MovePages struct {
	Start, Length uint64 // whole pages, by the addresses that they had at registration
	To            uint64
	Keys          Keys
	Step          MoveStep
	Taker         Taker
}

// MoveStep is a step in the move of pages.
type MoveStep uint8

// The steps. Each has the method of memreg.Pages that describes it.
const (
	MoveExpected MoveStep = iota + 1 // Expect
	MoveMade                         // Arrive
	MoveNotMade                      // Stay
	MoveByCopy                       // CopyTo
	MoveLost                         // Lose
)

// Taker is a call that takes pinned pages from a program.
type Taker uint8

// The takers. With TakenByNone, the program keeps the pages.
const (
	TakenByNone Taker = iota
	TakenByMunmap
	TakenByFree
	TakenByRealloc
	TakenByMmap
	TakenByMremap
	TakenByMadvise
	TakenByBrk
	TakenByShmat
	TakenByShmdt
)

var takers = map[Taker]string{
	TakenByMunmap:  "munmap",
	TakenByFree:    "free (munmap)",
	TakenByRealloc: "realloc (mremap)",
	TakenByMmap:    "mmap with MAP_FIXED",
	TakenByMremap:  "mremap",
	TakenByMadvise: "madvise (which allocators also call, after free)",
	TakenByBrk:     "brk (with which free trims the heap)",
	TakenByShmat:   "shmat with SHM_REMAP",
	TakenByShmdt:   "shmdt",
}

// String is empty for TakenByNone.
func (t Taker) String() string { return takers[t] }

// WatchMemory comes with a Go program's userfaultfd.
type WatchMemory struct {
	PinTable int32 // the number that the program has for what sys.NewPinTable returned, or -1
}

// Watching answers WatchMemory.
type Watching struct {
	Holds bool // the daemon can reach pages in that table
}

// Foreign describes a Go program's MR outside its heap, which the daemon should watch.
type Foreign struct {
	Home uint64 // where the program has the first byte; 0 for other memory
	Held uint32 // the slot of the sys.PinRing that holds the pages, plus 1
}

// ErrUnsettled refuses an MR of foreign memory while the daemon has yet to hear of a change to the process's mappings.
// The client asks again. No fault can be injected with this errno.
const ErrUnsettled = syscall.EINPROGRESS
