// Package cases runs small C programs, each of which shows one thing that Linux and an adapter do.
//
// A case is a file in testdata. It uses only libibverbs and librdmacm, so it also runs on Soft-RoCE and on hardware. It is run
// by an ordinary user under "hcad exec", once plainly and once in a sandbox like Docker's.
package cases
