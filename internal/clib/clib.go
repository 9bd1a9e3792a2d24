// Package clib holds the sources of the replacements for libibverbs and librdmacm,
// which hcad builds for the C programs that it runs.
package clib

import "embed"

//go:generate go run ./gen src/common/layout.h

// Sources has a directory "src", with one below it for each library.
//
//go:embed src
var Sources embed.FS
