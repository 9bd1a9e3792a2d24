//go:build !linux

package main

func executeShared(*options, []string) (bool, error) { return false, nil }
