// Package api holds the record of what programs may rely on.
//
// testdata/names.txt lists the commands, flags, environment variables, C functions, JSON keys, metrics and routes. Its
// test fails for a name that has gone, and for a new one until "go test ./test/api -record" adds it.
// The Go packages are recorded beside it, for .ci/api to compare.
package api
