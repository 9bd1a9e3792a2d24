//go:build linux

package jobs

import (
	"bytes"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestExamples(t *testing.T) {
	for _, tt := range []struct {
		ranks               int
		env, program, flags string
		want                string
	}{
		{3, "", "examples/mpi/hello", "", "hello from rank 2 of 3 on "},
		{5, "", "examples/mpi/ring", "--laps 20", "hops of the token: 100"},
		{1, "", "examples/mpi/ring", "", "hops of the token: 1\n"},
		{3, "", "examples/mpi/pi", "", "pi is about 3.14159265"},
		{3, "", "examples/mpi/matmul", "", "product of 3 ranks equals that of one"},
		{1, "", "examples/mpi/cg", "", "after 123 steps the largest error is 8e-07"},
		{3, "", "examples/mpi/cg", "", "after 123 steps the largest error is 8e-07"},
		{2, "", "examples/mpi/deadlock", "--bytes 16384", "swapped 16384 B"},
		{2, "", "examples/mpi/deadlock", "--cure order", "swapped 1048576 B"},
		{2, "", "examples/mpi/deadlock", "--cure sendrecv", "swapped 1048576 B"},
		{2, "", "examples/mpi/deadlock", "--cure nonblocking", "swapped 1048576 B"},
		{2, "", "examples/mpi/eager", "", "the eager limit is 16384 B"},
		{2, "HCAMPI_EAGER_LIMIT=100001", "examples/mpi/eager", "", "the eager limit is 100001 B"},
		{2, "HCAMPI_EAGER_LIMIT=off", "examples/mpi/eager", "", "every send waits"},
		{2, "HCAMPI_EAGER_LIMIT=1GiB", "examples/mpi/eager", "", "at least 4194304 B"},
		{2, "", "examples/mpi/overlap", "", "the wait for 64 MiB took"},
		{2, "HCAMPI_PROGRESS=false", "examples/mpi/overlap", "", "the wait for 64 MiB took"},
		{2, "HCAMPI_PROGRESS=false", "examples/mpi/overlap", "--test", "the wait for 64 MiB took"},
	} {
		t.Run(strings.TrimSpace(filepath.Base(tt.program)+" "+tt.flags+" "+tt.env), func(t *testing.T) {
			t.Parallel()
			command := append([]string{rig.Program(t, tt.program)}, strings.Fields(tt.flags)...)
			wantEnd(t, rig.Start(t, hcarun(t, tt.ranks, command, strings.Fields(tt.env)...)), 0, tt.want)
		})
	}
}

func TestSendingFirstDeadlocksOneByteOverTheEagerLimit(t *testing.T) {
	t.Parallel()
	wantEnd(t, rig.Start(t, hcarun(t, 2, []string{rig.Program(t, "examples/mpi/deadlock"), "--bytes", "16385"})), 1,
		"rank 0 waits for rank 1 in Send at main.go:", "rank 1 waits for rank 0 in Send at main.go:", "over the eager limit of 16384 B")
}

// stencil's size divides among none of the grids evenly, and its waves have time to cross every border.
func stencil(t *testing.T) []string {
	return []string{rig.Program(t, "examples/mpi/stencil"), "--size", "101", "--steps", "150"}
}

func pictureOf(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	wantEnd(t, rig.Start(t, cmd), 0)
	file, err := os.ReadFile(filepath.Join(cmd.Dir, "waves.png"))
	rig.Check(t, err)
	return file
}

func TestStencilIsTheSameForAnyRanks(t *testing.T) {
	t.Parallel()
	alone := pictureOf(t, hcarun(t, 1, stencil(t)))
	picture, err := png.Decode(bytes.NewReader(alone))
	rig.Check(t, err)
	shades := map[any]bool{}
	for x := range 101 {
		shades[picture.At(x, 20)] = true
	}
	if len(shades) < 20 {
		t.Errorf("a row of the picture has only %d shades", len(shades))
	}
	for _, ranks := range []int{4, 6} {
		if !bytes.Equal(pictureOf(t, hcarun(t, ranks, stencil(t))), alone) {
			t.Errorf("the picture of %d ranks differs", ranks)
		}
	}
	t.Run("across machines", func(t *testing.T) {
		if !bytes.Equal(pictureOf(t, newCluster(t, 6, stencil(t)).cmd), alone) {
			t.Error("the picture differs")
		}
	})
}

func TestExamplesRunCleanInStrictMode(t *testing.T) {
	slow(t)
	for _, line := range []string{"hello", "ring --laps 20", "pi", "matmul", "cg --size 10", "deadlock --cure sendrecv", "eager", "stencil --size 40 --steps 20"} {
		words := strings.Fields(line)
		command := append([]string{"--strict", rig.Program(t, "examples/mpi/"+words[0])}, words[1:]...)
		wantEnd(t, rig.Start(t, hcarun(t, 2, command)), 0)
	}
}
