package main

import (
	"bytes"
	"os"
	"testing"
)

func TestTheHeaderIsCurrent(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("../src/common/layout.h"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("layout.h is stale (%v); run \"go generate ./internal/clib\"", err)
	}
}
