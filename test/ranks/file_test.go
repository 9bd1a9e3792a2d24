//go:build linux

package ranks

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/mpi"
)

func TestACheckpointIsReadByAnotherNumberOfRanks(t *testing.T) {
	const n, size = 10_007, 32
	name := filepath.Join(t.TempDir(), "checkpoint")
	state := series(n, func(i int) particle { return particle{uint8(i), [2]float64{float64(i), 0.5}, int16(i)} })
	share := func(c *mpi.Comm) (offset int64, part []particle) {
		from := n * c.Rank() / c.Size()
		return int64(from * size), state[from : n*(c.Rank()+1)/c.Size()]
	}
	if err := os.WriteFile(name, make([]byte, 2*n*size), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, 5, nil, func(c *mpi.Comm) {
		f := must(mpi.OpenFile(c, name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600))
		offset, part := share(c)
		check(mpi.WriteAt(f, offset, part[:10]))
		check(mpi.WriteAtAll(f, offset+10*size, part[10:]))
		equal("Size", []int64{must(f.Size())}, []int64{n * size})
		check(f.Sync())
		check(f.Close())
	})
	for _, ranks := range []int{1, 3, 8} {
		run(t, ranks, nil, func(c *mpi.Comm) {
			f := must(mpi.OpenFile(c, name, os.O_RDONLY, 0))
			offset, want := share(c)
			got := make([]particle, len(want))
			equal("ReadAtAll", got[:must(mpi.ReadAtAll(f, offset, got))], want)
			equal("ReadAt at the end", got[:must(mpi.ReadAt(f, (n-2)*size, got))], state[n-2:])
			equal("ReadAt beyond the end", got[:must(mpi.ReadAt(f, 2*n*size, got))], nil)
			check(f.Close())
		})
	}
}

func TestSetSize(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	run(t, 3, nil, func(c *mpi.Comm) {
		f := must(mpi.OpenFile(c, name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600))
		check(mpi.WriteAt(f, int64(8*c.Rank()), []int64{int64(c.Rank() + 1)}))
		got := make([]int64, 4)
		check(f.SetSize(20))
		equal("whole elements", got[:must(mpi.ReadAt(f, 0, got))], []int64{1, 2})
		check(f.SetSize(32))
		equal("extended", got[:must(mpi.ReadAt(f, 0, got))], []int64{1, 2, 3, 0})
		refused(f.SetSize(-1), "truncate")
		check(f.Close())
	})
}

func TestAFileErrorAtOneRankReachesAll(t *testing.T) {
	dir := t.TempDir()
	name, missing := filepath.Join(dir, "file"), filepath.Join(dir, strings.Repeat("long", 60), "file")
	run(t, 3, nil, func(c *mpi.Comm) {
		fails(errorOf(mpi.OpenFile(c, missing, os.O_RDONLY, 0)), fs.ErrNotExist, "rank 0: open "+missing+": no such file")
		fails(errorOf(mpi.OpenFile(c, []string{name, name, missing}[c.Rank()], os.O_RDWR|os.O_CREATE, 0o600)), fs.ErrNotExist, "rank 2: open")
		fails(errorOf(mpi.OpenFile(c, name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)), fs.ErrExist, "rank 0")
		refused(errorOf(mpi.OpenFile(c, name, either(c, os.O_RDWR, os.O_APPEND), 0)), "O_APPEND")

		f := must(mpi.OpenFile(c, name, []int{os.O_RDWR, os.O_RDONLY, os.O_WRONLY}[c.Rank()], 0))
		fails(mpi.WriteAtAll(f, 0, floats(1)), syscall.EBADF, "rank 1: write")
		fails(errorOf(mpi.ReadAtAll(f, 0, floats(1))), syscall.EBADF, "rank 2: read")
		refused(mpi.WriteAtAll(f, either[int64](c, -1, 0), floats(0)), "mpi: rank 0: the offset in the file is -1")
		refused(errorOf(mpi.ReadAt(f, 0, []*int{nil})), "pointer")
		check(f.Close())
		fails(f.Close(), fs.ErrClosed, "closed")
		fails(mpi.WriteAtAll(f, 0, floats(1)), fs.ErrClosed, "closed")
		fails(mpi.WriteAt(f, 0, floats(1)), fs.ErrClosed, "closed")
	})
}
