//go:build linux

package ranks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// stop ends a rank whose check has failed, and so the job.
type stop struct{ error }

func try(t *testing.T, ranks int, cfg *mpi.Config, main func(c *mpi.Comm)) error {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	return mpi.Run(ctx, ranks, rig.JobConfig(cfg), func(c *mpi.Comm) (err error) {
		defer func() {
			if r := recover(); r != nil {
				s, ours := r.(stop)
				if !ours {
					panic(r)
				}
				err = s.error
			}
		}()
		main(c)
		return nil
	})
}

func run(t *testing.T, ranks int, cfg *mpi.Config, main func(c *mpi.Comm)) {
	t.Helper()
	if err := try(t, ranks, cfg, main); err != nil {
		t.Fatal(err)
	}
}

// overUDP deals the ranks to two hosts.
func overUDP(t *testing.T) *mpi.Config {
	return &mpi.Config{Devices: []*verbs.Device{verbstest.NewRoCE(t, rig.HostConfig()).Open(""), verbstest.NewRoCE(t, rig.HostConfig()).Open("")}}
}

func check(err error) {
	if err != nil {
		panic(stop{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func require(holds bool, format string, args ...any) {
	if !holds {
		check(fmt.Errorf(format, args...))
	}
}

func equal[T comparable](what string, got, want []T) {
	require(len(got) == len(want), "%s: %d elements, want %d", what, len(got), len(want))
	for i := range got {
		if got[i] != want[i] {
			require(false, "%s: element %d of %d is %v, want %v", what, i, len(got), got[i], want[i])
		}
	}
}

func fails(err, kind error, words string) {
	require(errors.Is(err, kind) && strings.Contains(err.Error(), words), "got %v, want %q that says %q", err, kind, words)
}

func refused(err error, words string) { fails(err, syscall.EINVAL, words) }

func errorOf[T any](_ T, err error) error { return err }

func series[T any](n int, at func(i int) T) []T {
	s := make([]T, n)
	for i := range s {
		s[i] = at(i)
	}
	return s
}

func upTo(n int) []int { return series(n, func(i int) int { return i }) }

func backwards[T any](s []T) []T {
	s = slices.Clone(s)
	slices.Reverse(s)
	return s
}

func TestStrictMode(t *testing.T) {
	rig.AgainStrictly(t, "TestPredefinedOperations|TestDatatypesInMessages|TestCollectivesOverUDP|TestPutAndGetInEveryEpoch|TestFlushCompletes")
}
