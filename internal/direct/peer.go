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
	key     peerKey
	lease   *sys.Lease
	cover   *sys.Cover
	users   int
	file    sys.FD
	waiters sys.FD
	arena   ring.Arena
	space   *memreg.Space
}

// peerKey has the lease's number, since the mappings of a lease that has ended are of no use.
type peerKey struct{ client, lease uint64 }

// peers serves the whole process, so that many devices in it map each peer once.
var peers = struct {
	sync.Mutex
	byKey map[peerKey]*peer
}{byKey: map[peerKey]*peer{}}

// usePeer returns the client at the end of a route. It takes over the descriptors.
func usePeer(r *ctl.Route, lease ctl.Lease, file, waiters sys.FD) (*peer, error) {
	peers.Lock()
	defer peers.Unlock()
	key := peerKey{r.Client, lease.Number}
	if p := peers.byKey[key]; p != nil {
		sys.CloseAll(file, waiters)
		p.users++
		return p, nil
	}
	mapped, err := file.Map(0, ring.ArenaSize)
	if err != nil {
		sys.CloseAll(file, waiters)
		return nil, err
	}
	p := &peer{key: key, users: 1, file: file, waiters: waiters, arena: mapped}
	if p.lease, err = sys.NewLease(p.arena.LeaseWord(lease.Slot), lease.Number); err != nil {
		sys.Unmap(mapped)
		sys.CloseAll(file, waiters)
		return nil, err
	}
	p.cover = p.lease.Cover(p.arena.Queues())
	p.space = memreg.NewSpace(memreg.Owner{
		PID: int(r.PID), KeyTable: p.arena.KeyTable(), Salt: r.Salt, File: file,
		Process: memreg.ProcessByPID(int(r.PID), r.Canary), Lease: p.lease,
	})
	peers.byKey[key] = p
	return p, nil
}

func (p *peer) drop() {
	peers.Lock()
	defer peers.Unlock()
	if p.users--; p.users == 0 {
		delete(peers.byKey, p.key)
		p.space.Close()
		p.cover.Remove()
		sys.Unmap(p.arena)
		sys.CloseAll(p.file, p.waiters)
	}
}
