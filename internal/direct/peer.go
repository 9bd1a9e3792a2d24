package direct

import (
	"sync"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// peer is another client's memory, mapped into this process.
type peer struct {
	client  uint64
	users   int
	file    sys.FD
	waiters sys.FD
	arena   ring.Arena
	space   *memreg.Space
}

// peers serves the whole process, so that many devices in it map each peer once.
var peers = struct {
	sync.Mutex
	byClient map[uint64]*peer
}{byClient: map[uint64]*peer{}}

// usePeer returns the client at the end of a route. It takes over the descriptors.
func usePeer(r *ctl.Route, file, waiters sys.FD) (*peer, error) {
	peers.Lock()
	defer peers.Unlock()
	if p := peers.byClient[r.Client]; p != nil {
		sys.CloseAll(file, waiters)
		p.users++
		return p, nil
	}
	mapped, err := file.Map(0, ring.ArenaSize)
	if err != nil {
		sys.CloseAll(file, waiters)
		return nil, err
	}
	p := &peer{client: r.Client, users: 1, file: file, waiters: waiters, arena: mapped}
	p.space = memreg.NewSpace(memreg.Owner{
		PID: int(r.PID), KeyTable: p.arena.KeyTable(), Salt: r.Salt, File: file,
		Process: memreg.ProcessByPID(int(r.PID), r.Canary),
	})
	peers.byClient[r.Client] = p
	return p, nil
}

func (p *peer) drop() {
	peers.Lock()
	defer peers.Unlock()
	if p.users--; p.users == 0 {
		delete(peers.byClient, p.client)
		p.space.Close()
		sys.Unmap(p.arena)
		sys.CloseAll(p.file, p.waiters)
	}
}
