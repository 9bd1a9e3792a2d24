// Package pyverbs runs the vendor-neutral tests of rdma-core's Python suite on the C
// libraries. The suite comes from the package python3-pyverbs; passes.txt and skips.txt
// say what each of its tests must do.
package pyverbs
