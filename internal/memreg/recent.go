package memreg

import (
	"sync/atomic"

	"github.com/softhca/softhca/ib"
)

// Recent remembers a mapped region that passed its checks for one domain, kind of key
// and right. For as long as that registration stands, only the range is left to check.
type Recent struct {
	entry        *entry
	keys, serial uint64
	key          uint32
	addr         uint64
	bytes        []byte
}

// At returns the n bytes at addr if the region remembered allows that, or else nil.
func (r *Recent) At(key uint32, addr, n uint64) []byte {
	if key == r.key && within(addr, n, r.addr, uint64(len(r.bytes))) && n != 0 &&
		atomic.LoadUint64(&r.entry.keys) == r.keys && r.entry.serial == r.serial {
		return r.bytes[addr-r.addr:][:n]
	}
	return nil
}

// RememberLocal checks an entry in full. If it is allowed, and its region is mapped
// here already, r remembers that region and the result is the entry's bytes.
func (d Domain) RememberLocal(r *Recent, sge ib.SGE, need ib.Access) []byte {
	return d.remember(r, uint32(sge.LKey), localKey, need, sge.Addr, uint64(sge.Length))
}

// RememberRemote is the same for n bytes at a remote address.
func (d Domain) RememberRemote(r *Recent, addr ib.RemoteAddr, n uint64, need ib.Access) []byte {
	return d.remember(r, uint32(addr.RKey), remoteKey, need, addr.Addr, n)
}

func (d Domain) remember(r *Recent, key uint32, as role, need ib.Access, addr, n uint64) []byte {
	e := d.space.find(key, as)
	if e.judge(d.pd, need, addr, n) != allowed || e.only != 0 {
		return nil
	}
	v, keys := d.space.view(d.space.row(key), e), atomic.LoadUint64(&e.keys)
	if v == nil || v.fragile || keys == 0 {
		return nil
	}
	r.entry, r.keys, r.serial, r.key, r.addr, r.bytes = e, keys, e.serial, key, e.Addr, v.bytes
	return r.At(key, addr, n)
}
