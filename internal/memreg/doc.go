// Package memreg is the adapter's memory protection: it pins regions, gives them
// keys, checks every access, and copies between the memory of their owners.
// Applications use it through package verbs.
//
// Memory is of two kinds. Shared memory lies in its owner's memory file, so
// whoever executes a request maps it and copies once. Private memory is anything
// else in the owner's address space, and is reached through the kernel.
//
// The daemon reaches private memory by address. [Pages] follows a region's pages when
// its program moves or unmaps them, as an adapter's hold on physical pages would.
//
// The owner holds a [Pin] for each region, and the daemon a [Registry] for each
// owner. Both of them, and peers on the direct lane, see the owner's regions as a
// [Space]. Only its checks yield a [Span], and only spans can be copied.
package memreg
