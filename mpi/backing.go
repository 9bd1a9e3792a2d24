package mpi

import (
	"runtime"
	"sync"
	_ "unsafe" // for go:linkname

	"github.com/softhca/softhca/internal/sys"
)

// backing is the memory that Go keeps alive for as long as any part of it is registered.
type backing struct {
	start uintptr
	size  int // 0 for a package variable, which is never freed anyway
	idle  int // idle MRs in it
}

// backingOf returns the backing of b, which is not empty. It reports false for memory that
// is not Go's: the program may unmap that at any time, and map other pages at its address.
func backingOf(b []byte) (backing, bool) {
	if !spansAreReadable() {
		return backing{}, false
	}
	if held, inHeap := heapSpanOf(b); inHeap {
		return held, true
	}
	return backing{}, sys.GoOwns(b) // outside the heap, that is a package variable
}

// A slice tells neither where its array starts nor, once clipped, where that ends, and no public call does.
// The runtime promises to keep findObject and its signature for packages that link to it.
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOff uintptr) (base uintptr, span *heapSpan, index uintptr)

// heapSpan is the head of the runtime's mspan. An array over 32 KiB has a span to itself.
type heapSpan struct {
	_            [3]uintptr
	start, pages uintptr
}

const heapPageSize = 8 << 10

func heapSpanOf(b []byte) (backing, bool) {
	defer runtime.KeepAlive(b)
	base, span, _ := findObject(addressOf(b), 0, 0)
	if base == 0 {
		return backing{}, false
	}
	return backing{start: span.start, size: int(span.pages * heapPageSize)}, true
}

// spansAreReadable checks heapSpan against a known array, since its layout is not promised.
// With a Go that has changed it, buffers are registered for each transfer.
var spansAreReadable = sync.OnceValue(func() bool {
	known := make([]byte, 17*heapPageSize)
	var pinner runtime.Pinner // which also keeps the array off the stack
	pinner.Pin(&known[0])
	defer pinner.Unpin()
	held, _ := heapSpanOf(known[len(known)/2:])
	return held.start == addressOf(known) && held.size == len(known)
})
