//go:build linux

package hca_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/memreg"
)

func TestGuardGivesUpAndRecovers(t *testing.T) {
	g := memreg.NewGuard()
	defer g.Close()
	var ran int
	job := func() { ran++ }
	check(t, g.Do(job))

	release := make(chan struct{})
	if err := g.Do(func() { <-release }); !errors.Is(err, syscall.ETIMEDOUT) {
		t.Fatalf("a job that blocks gave %v; want ETIMEDOUT", err)
	}
	if ready, err := g.Ready(), g.Do(job); !errors.Is(ready, syscall.ETIMEDOUT) || !errors.Is(err, syscall.ETIMEDOUT) {
		t.Errorf("while it is stuck, Ready gives %v, and Do %v; want ETIMEDOUT", ready, err)
	}

	close(release)
	eventually(t, "the guard to recover", func() bool { return g.Ready() == nil })
	check(t, g.Do(job))
	if ran != 2 {
		t.Errorf("%d jobs ran; want the one before and the one after", ran)
	}
}
