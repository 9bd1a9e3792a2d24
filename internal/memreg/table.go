package memreg

import (
	"fmt"
	"math"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/softhca/softhca/ib"
)

// Region describes a registered range of memory.
type Region struct {
	Addr    uint64 // what requests call its first byte
	Length  uint64
	Backing uint64 // its offset in the memory file if Shared, else its address in the owner
	PD      uint32
	Access  ib.Access
	Shared  bool
}

// implicit reports whether the region is its owner's whole address space.
func (r Region) implicit() bool {
	return r.Addr == 0 && r.Length == math.MaxUint64 && r.Backing == 0 && !r.Shared
}

// entry is a row of the key table. The other fields do not change while keys is set.
type entry struct {
	keys   uint64 // the lkey above the rkey; 0 when the row is not in force
	serial uint64 // tells this registration from others in the same row
	Region
	only   ib.QPN // the one queue pair that may use it, or 0 for all
	window bool
}

// An entry is exactly one cache line.
var _ [64]byte = [unsafe.Sizeof(entry{})]byte{}

// A key is 6 random bits, its row hidden by the table's salt, and a random 8-bit tag.
const (
	rowBits  = 18
	rowShift = 8
	rows     = 1 << rowBits
)

// MaxRegions is the number of regions and windows that one owner can have.
const MaxRegions = rows

// role is the shift that brings one of an entry's keys to the low half.
type role uint8

const (
	remoteKey role = 0
	localKey  role = 32
)

func (r role) other() role { return r ^ localKey }

func (r role) String() string {
	if r == localKey {
		return "lkey"
	}
	return "rkey"
}

// table finds regions by key. Its checks are pure: they read it and nothing else.
type table struct {
	entries []entry
	salt    uint32
	pid     int // of the owner, for explanations
}

func entriesIn(b []byte) []entry {
	return unsafe.Slice((*entry)(unsafe.Pointer(&b[:rows*unsafe.Sizeof(entry{})][0])), rows)
}

func (t *table) row(key uint32) uint32 { return (key>>rowShift ^ t.salt) % rows }

// find returns the entry in force for which key has that role, or nil.
func (t *table) find(key uint32, r role) *entry {
	row := t.row(key)
	if int(row) >= len(t.entries) {
		return nil
	}
	e := &t.entries[row]
	if keys := atomic.LoadUint64(&e.keys); keys == 0 || uint32(keys>>(r&localKey)) != key {
		return nil
	}
	return e
}

// access is one use of a key.
type access struct {
	addr, length uint64
	key, pd      uint32
	need         ib.Access
	role         role
}

// violation is the rule that an access breaks.
type violation uint8

const (
	allowed violation = iota
	unknownKey
	wrongPD
	missingRight
	outOfRange
	wrongQP
)

// within reports whether n bytes at addr lie in the length bytes at start, which do not wrap.
func within(addr, n, start, length uint64) bool { return n <= length && addr-start <= length-n }

func (e *entry) judge(pd uint32, need ib.Access, addr, length uint64) violation {
	switch {
	case e == nil:
		return unknownKey
	case e.PD != pd:
		return wrongPD
	case e.Access&need != need:
		return missingRight
	case !within(addr, length, e.Addr, e.Length):
		return outOfRange
	}
	return allowed
}

// explain puts a violation into words that can follow "write of".
func (t *table) explain(a access, e *entry, v violation) error {
	what := fmt.Sprintf("%d B at %#x with %v %#x", a.length, a.addr, a.role, a.key)
	if v == unknownKey {
		return fmt.Errorf("%s: %s", what, t.guessMistake(a))
	}
	noun, made := "region", "registered"
	if e.window {
		noun, made = "window", "bound"
	}
	region := fmt.Sprintf("%s (%d B at %#x, pid %d)", noun, e.Length, e.Addr, t.pid)
	switch {
	case v == wrongQP:
		return fmt.Errorf("%s: its %s is of type 2, and works only through qp %v, which bound it", what, region, e.only)
	case v == wrongPD:
		return fmt.Errorf("%s: its %s is in another protection domain than the queue pair", what, region)
	case v == missingRight:
		return fmt.Errorf("%s: its %s was %s without %v", what, region, made, a.need&^e.Access)
	case a.addr < e.Addr:
		return fmt.Errorf("%s starts %d B before its %s", what, e.Addr-a.addr, region)
	case a.addr-e.Addr > e.Length:
		return fmt.Errorf("%s starts %d B past its %s", what, a.addr-e.Addr-e.Length, region)
	default:
		return fmt.Errorf("%s ends %d B past its %s", what, a.addr-e.Addr+a.length-e.Length, region)
	}
}

func (t *table) guessMistake(a access) string {
	swapped := bits.ReverseBytes32(a.key)
	switch {
	case t.find(a.key, a.role.other()) != nil:
		return fmt.Sprintf("that key is an %v; use the region's %v", a.role.other(), a.role)
	case t.find(swapped, a.role) != nil:
		return fmt.Sprintf("no region has that key, but byte-swapped it is the live %v %#x; check the byte order", a.role, swapped)
	case a.key == 0:
		return "the key was never set"
	}
	return fmt.Sprintf("pid %d has no region with that key; it was deregistered or invalidated, or belongs to another process or opening of the device", t.pid)
}
