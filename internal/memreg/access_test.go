//go:build linux

package memreg_test

import (
	"errors"
	"math"
	"math/bits"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
)

func wantWords(t *testing.T, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want %q", err, words)
	}
}

func TestRangeEdges(t *testing.T) {
	o := newOwner(t, nil)
	r := o.alloc(100, allRights)
	for _, c := range []struct {
		addr, length uint64
		words        string
	}{
		{r.addr, 100, ""},
		{r.addr + 99, 1, ""},
		{0, 0, ""}, // no bytes, so no check
		{r.addr, 101, "ends 1 B past its region (100 B at"},
		{r.addr + 100, 1, "ends 1 B past"},
		{r.addr + 101, 1, "starts 1 B past"},
		{r.addr - 1, 2, "starts 1 B before"},
		{r.addr + 1, math.MaxUint32, "ends 4294967196 B past"},
		{math.MaxUint64, 2, "B past"},
		{math.MaxUint64, r.addr + 2, "B past"}, // the end wraps into the region
		{r.addr + 50, math.MaxUint64 - 9, "B past"},
	} {
		for _, space := range []*memreg.Space{o.Space(), o.peer} {
			// Only one byte is wanted, and the whole range is judged.
			d, n := space.Domain(pd), min(c.length, 1)
			spans, err := d.Remote(nil, ib.RemoteAddr{Addr: c.addr, RKey: r.rkey}, c.length, 0, n, ib.AccessRemoteWrite)
			wantWords(t, err, c.words)
			if err != nil && len(spans) > 0 {
				t.Errorf("a refused access yields %d spans", len(spans))
			}
			if c.length <= math.MaxUint32 {
				_, err = d.Local(nil, []ib.SGE{{Addr: c.addr, Length: uint32(c.length), LKey: r.lkey}}, 0, n, ib.AccessLocalWrite)
				wantWords(t, err, c.words)
			}
		}
	}
}

func TestKeysDomainsAndRights(t *testing.T) {
	o := newOwner(t, nil)
	r := o.alloc(8, ib.AccessRemoteRead)
	for _, c := range []struct {
		key   ib.RKey
		pd    uint32
		need  ib.Access
		words string
	}{
		{r.rkey, pd, ib.AccessRemoteRead, ""},
		{r.rkey, pd, ib.AccessRemoteWrite, "registered without AccessRemoteWrite"},
		{r.rkey, pd, ib.AccessRemoteAtomic, "registered without AccessRemoteAtomic"},
		{r.rkey, pd + 1, 0, "another protection domain"},
		{ib.RKey(r.lkey), pd, 0, "that key is an lkey; use the region's rkey"},
		{0, pd, 0, "never set"},
		{r.rkey ^ 1<<12, pd, 0, "pid 42 has no region with that key"},
	} {
		for _, space := range []*memreg.Space{o.Space(), o.peer} {
			_, err := space.Domain(c.pd).Remote(nil, ib.RemoteAddr{Addr: r.addr, RKey: c.key}, 8, 0, 8, c.need)
			wantWords(t, err, c.words)
		}
	}
	d := o.peer.Domain(pd)
	_, err := d.Local(nil, []ib.SGE{{Addr: r.addr, Length: 8, LKey: ib.LKey(r.rkey)}}, 0, 8, 0)
	wantWords(t, err, "that key is an rkey")
	_, err = d.Local(nil, []ib.SGE{{Addr: r.addr, Length: 8, LKey: r.lkey}}, 0, 8, ib.AccessLocalWrite)
	wantWords(t, err, "without AccessLocalWrite")
	// Keys are random, and a few read the same both ways.
	if swapped := ib.RKey(bits.ReverseBytes32(uint32(r.rkey))); swapped != r.rkey && swapped != ib.RKey(r.lkey) {
		_, err = d.Remote(nil, ib.RemoteAddr{Addr: r.addr, RKey: swapped}, 8, 0, 8, 0)
		wantWords(t, err, "check the byte order")
	}
}

// A row has few enough keys that chance alone would repeat one in this many turns.
func TestStaleKeysStayDead(t *testing.T) {
	o := newOwner(t, byFile(t))
	live := func(key uint32) bool {
		for _, space := range []*memreg.Space{o.Space(), o.peer} {
			_, remote := space.Domain(pd).Remote(nil, ib.RemoteAddr{RKey: ib.RKey(key)}, 1, 0, 1, 0)
			_, local := space.Domain(pd).Local(nil, []ib.SGE{{Length: 1, LKey: ib.LKey(key)}}, 0, 1, 0)
			if remote == nil || local == nil {
				return true
			}
		}
		return false
	}
	var oldL, oldR uint32
	for i := range 50_000 {
		lkey, rkey, err := o.Register(memreg.Region{Length: 1, PD: pd})
		must(t, err)
		l, r := uint32(lkey), uint32(rkey)
		if l == r || l == oldL || l == oldR || r == oldL || r == oldR {
			t.Fatalf("keys %#x and %#x follow %#x and %#x", l, r, oldL, oldR)
		}
		if i < 100 && (!live(l) || !live(r) || live(oldL) || live(oldR)) {
			t.Fatalf("of keys %#x and %#x, and the earlier %#x and %#x, the wrong ones work", l, r, oldL, oldR)
		}
		o.Withdraw(lkey)
		if i < 100 && (live(l) || live(r)) {
			t.Fatal("a withdrawn key works")
		}
		o.Release(lkey, rkey)
		oldL, oldR = l, r
	}
}

func TestPeerFollowsARowToItsNewRegion(t *testing.T) {
	o := newOwner(t, nil)
	old := o.alloc(8, allRights)
	o.spans(old, 0, 8) // the peer maps it
	o.Withdraw(old.lkey)
	o.Release(old.lkey, old.rkey)
	next := o.alloc(8, allRights)
	must(t, memreg.Copy(o.spans(next, 0, 1), []memreg.Span{memreg.Bytes([]byte{9})}))
	if old.bytes[0] != 0 || next.bytes[0] != 9 {
		t.Errorf("the old region holds %d and the new %d, want 0 and 9", old.bytes[0], next.bytes[0])
	}
}

func TestReplaceKeepsTheKeys(t *testing.T) {
	o := newOwner(t, byFile(t))
	old, next := o.alloc(64, allRights), o.pin(8)
	o.spans(old, 0, 8) // the peer now has a view of it
	replacement := memreg.Region{Addr: next.addr, Length: 8, Backing: next.addr, PD: pd, Access: ib.AccessRemoteRead}
	must(t, o.CheckReplacement(replacement))
	o.Withdraw(old.lkey)
	o.Replace(old.lkey, old.rkey, replacement, false)

	copy(next.bytes, "replaced")
	for _, space := range []*memreg.Space{o.Space(), o.peer} {
		reach := func(addr uint64, need ib.Access) ([]memreg.Span, error) {
			return space.Domain(pd).Remote(nil, ib.RemoteAddr{Addr: addr, RKey: old.rkey}, 8, 0, 8, need)
		}
		spans, err := reach(next.addr, ib.AccessRemoteRead)
		must(t, err)
		got := make([]byte, 8)
		must(t, memreg.Copy([]memreg.Span{memreg.Bytes(got)}, spans))
		_, oldRange := reach(old.addr, ib.AccessRemoteRead)
		_, oldRight := reach(next.addr, ib.AccessRemoteWrite)
		if string(got) != "replaced" || oldRange == nil || oldRight == nil {
			t.Errorf("read %q; the old range gave %v, and the old right %v", got, oldRange, oldRight)
		}
	}
	if o.CheckReplacement(memreg.Region{Shared: true}) == nil {
		t.Error("shared memory may take over keys")
	}
}

func TestRegisterRefuses(t *testing.T) {
	o := newOwner(t, nil)
	for words, c := range map[string]struct {
		region memreg.Region
		errno  syscall.Errno
	}{
		"AccessRemoteWrite needs AccessLocalWrite":  {memreg.Region{Access: ib.AccessRemoteWrite}, syscall.EINVAL},
		"AccessRemoteAtomic needs AccessLocalWrite": {memreg.Region{Access: ib.AccessRemoteAtomic}, syscall.EINVAL},
		"unknown bits":         {memreg.Region{Access: 1 << 10}, syscall.EINVAL},
		"not supported":        {memreg.Region{Access: ib.AccessZeroBased}, syscall.EOPNOTSUPP},
		"needs AccessOnDemand": {memreg.Region{Length: math.MaxUint64}, syscall.EINVAL},
		"B is over the limit":  {memreg.Region{Length: math.MaxUint64, Shared: true, Access: ib.AccessOnDemand}, syscall.EINVAL},
		"over the limit":       {memreg.Region{Length: memreg.MaxRegionSize + 1}, syscall.EINVAL},
		"wrap round":           {memreg.Region{Addr: math.MaxUint64, Length: 2}, syscall.EINVAL},
		"offset in its page":   {memreg.Region{Addr: 1, Length: 1}, syscall.EINVAL},
		"no way to reach":      {memreg.Region{Length: 1}, syscall.EFAULT},
		"offset 0x0 are not":   {memreg.Region{Length: 1, Shared: true}, syscall.EFAULT}, // the arena
		"not in the client's":  {memreg.Region{Backing: ring.ArenaSize, Length: 1, Shared: true}, syscall.EFAULT},
	} {
		_, _, err := o.Register(c.region)
		if wantWords(t, err, words); !errors.Is(err, c.errno) {
			t.Errorf("%v does not match %v", err, c.errno)
		}
	}
}
