//go:build !linux

package main

func playRole() {}

func executeShared(*options, *placement, []string) (bool, error) { return false, nil }
