// Package pinning tests that a Go program's MRs follow their pages when it unmaps, moves or protects memory outside its heap.
// Package cases has the same for C.
package pinning
