//go:build linux

package memreg_test

import (
	"os"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

const (
	pd        = 7
	allRights = ib.AccessLocalWrite | ib.AccessRemoteWrite | ib.AccessRemoteRead | ib.AccessRemoteAtomic
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// owner is this process as a client, with the daemon's view of it and a peer's.
type owner struct {
	*memreg.Registry
	t    *testing.T
	pool *memreg.Pool
	peer *memreg.Space
}

func newOwner(t *testing.T, process *memreg.Process) *owner {
	file, err := sys.NewMemoryFile("test", ring.ArenaSize)
	must(t, err)
	table, err := file.Map(ring.KeyTableOffset, ring.KeyTableSize)
	must(t, err)
	way := memreg.Owner{PID: 42, KeyTable: table, Salt: 0x5a5a5, File: file, Process: process}
	o := &owner{Registry: memreg.NewRegistry(way), t: t, pool: memreg.NewPool(file), peer: memreg.NewSpace(way)}
	t.Cleanup(func() {
		o.Space().Close()
		o.peer.Close()
		o.pool.Close()
		sys.Unmap(table)
	})
	return o
}

type region struct {
	bytes []byte
	addr  uint64
	lkey  ib.LKey
	rkey  ib.RKey
}

// alloc registers shared memory.
func (o *owner) alloc(size int, access ib.Access) region {
	pin, err := o.pool.Alloc(size, access)
	must(o.t, err)
	return o.register(pin, access)
}

// pin registers private memory.
func (o *owner) pin(size int) region {
	pin, err := o.pool.Pin(make([]byte, size), allRights)
	must(o.t, err)
	return o.register(pin, allRights)
}

func (o *owner) register(pin *memreg.Pin, access ib.Access) region {
	o.t.Cleanup(pin.Release)
	r := pin.Region()
	r.PD, r.Access = pd, access
	lkey, rkey, err := o.Register(r)
	must(o.t, err)
	return region{pin.Bytes(), r.Addr, lkey, rkey}
}

func (o *owner) spans(r region, offset, n int) []memreg.Span {
	spans, err := o.peer.Domain(pd).Remote(nil, ib.RemoteAddr{Addr: r.addr + uint64(offset), RKey: r.rkey}, uint64(n), 0, uint64(n), 0)
	must(o.t, err)
	return spans
}

func byFile(t *testing.T) *memreg.Process {
	file, err := sys.OpenOwnMemory()
	must(t, err)
	t.Cleanup(file.Close)
	process, err := memreg.ProcessByFile(file)
	must(t, err)
	return process
}

func byPID(t *testing.T) *memreg.Process {
	canary, err := memreg.Canary()
	must(t, err)
	process := memreg.ProcessByPID(os.Getpid(), canary)
	if process == nil {
		t.Skip("this system refuses process_vm_readv and process_vm_writev")
	}
	return process
}

// kinds are the ways to reach memory.
var kinds = map[string]func(t *testing.T, size int) (*owner, region){
	"mapped": func(t *testing.T, size int) (*owner, region) {
		o := newOwner(t, nil)
		return o, o.alloc(size, allRights)
	},
	"pid": func(t *testing.T, size int) (*owner, region) {
		o := newOwner(t, byPID(t))
		return o, o.pin(size)
	},
	"file": func(t *testing.T, size int) (*owner, region) {
		o := newOwner(t, byFile(t))
		return o, o.pin(size)
	},
}
