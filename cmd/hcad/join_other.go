//go:build !linux

package main

func executeShared(*options, *placement, []string) (bool, error) { return false, nil }
