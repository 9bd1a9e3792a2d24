//go:build !linux

package main

import "github.com/softhca/softhca/internal/sys"

func run(options, []string) error { return sys.Supported() }
