// Package clib tests the C libraries with programs of our own, and the ways in which hcad offers them.
package clib
