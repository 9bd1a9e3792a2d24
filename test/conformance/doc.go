// Package conformance tests the verbs API from outside.
//
// Each row of the suite runs on every lane and kind of memory. A case posts through
// a plain model of the standard, which predicts every completion, every byte of
// both regions, and the lane that executes each request. The harness compares all
// three with what happened.
//
// On the udp lane the ends are on two RoCE hosts. As root, the RC cases also run between
// daemons in two network namespaces, where packets are lost.
//
// Cases share a fabric and its devices, unless their setup has a host. With -short,
// they run only where both ends have the same kind of memory, and over UDP only on the heap.
//
// To add a case, add a row to the table in the file of its topic. To add a lane or
// a kind of memory, add a row in suite_test.go.
package conformance
