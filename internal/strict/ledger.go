// Package strict is what strict mode does to buffers and completions. Package hca decides when.
package strict

import (
	"hash/maphash"
	"slices"

	"github.com/softhca/softhca/internal/memreg"
)

const (
	// maxClaims and maxPoison bound what one process's ledger holds, and so the work of clearing it.
	maxClaims = 8192
	maxPoison = 32 << 20
	// Claims are found by the blocks that they touch. maxPerBlock bounds a search.
	blockSize   = 16 << 10
	maxPerBlock = 256
)

// Range is some of a process's bytes, by a name that does not depend on the region through which they are reached.
type Range struct {
	File         uint64 // tells its memory files apart; 0 for private memory
	Start, Count uint64
}

func (r Range) overlaps(other Range) bool {
	return r.Start-other.Start < other.Count || other.Start-r.Start < r.Count
}

type block struct{ file, index uint64 }

func (r Range) blocks(yield func(block) bool) {
	for i := uint64(0); r.Count > 0 && i <= (r.Start%blockSize+r.Count-1)/blockSize; i++ {
		if !yield(block{r.File, r.Start/blockSize + i}) {
			return
		}
	}
}

// Claim is a piece of memory that a posted request will send or fill.
type Claim struct {
	Range
	span [1]memreg.Span

	summed bool
	sum    uint64

	saved  []byte // the program's bytes, while poison is in their place
	shared *bool  // see Fill
}

// Budget counts the bytes that several ledgers have put aside.
type Budget struct{ Left int }

// Ledger holds one process's claims. Poison never lies under a checksum or other poison, and
// is gone before the adapter touches its bytes, so only the program itself can ever see it.
type Ledger struct {
	junk     *Junk
	budget   *Budget
	blocks   map[block][]*Claim
	claims   int
	poisoned int
}

// NewLedger returns an empty ledger.
func NewLedger(junk *Junk, budget *Budget) *Ledger {
	return &Ledger{junk: junk, budget: budget, blocks: map[block][]*Claim{}}
}

func (l *Ledger) overlapping(r Range, visit func(*Claim)) {
	for b := range r.blocks {
		for _, c := range l.blocks[b] {
			if c.overlaps(r) {
				visit(c)
			}
		}
	}
}

// add returns nil if there is no room.
func (l *Ledger) add(r Range, span memreg.Span) *Claim {
	for b := range r.blocks {
		if l.claims == maxClaims || len(l.blocks[b]) == maxPerBlock {
			return nil
		}
	}
	c := &Claim{Range: r, span: [1]memreg.Span{span}}
	for b := range r.blocks {
		l.blocks[b] = append(l.blocks[b], c)
	}
	l.claims++
	return c
}

// Drop ends a claim, and gives the program its bytes back. The region must still be registered.
func (l *Ledger) Drop(c *Claim) {
	l.lift(c)
	for b := range c.blocks {
		if l.blocks[b] = slices.DeleteFunc(l.blocks[b], func(other *Claim) bool { return other == c }); len(l.blocks[b]) == 0 {
			delete(l.blocks, b)
		}
	}
	l.claims--
}

// Use is what the adapter is about to do with some memory.
type Use uint8

// The uses.
const (
	Read  Use = iota
	Write     // for a receive, a read or an atomic of the process's own
	PeerWrite
)

// Touch must come before each of the adapter's own accesses.
func (l *Ledger) Touch(r Range, use Use) {
	l.overlapping(r, func(c *Claim) {
		l.lift(c)
		c.summed = c.summed && use == Read // such a change is not the program's doing
		if use != Write && c.shared != nil {
			*c.shared = true
		}
	})
}

// Send claims a piece of at most Sample bytes, and takes its checksum. It returns nil if there is no room.
func (l *Ledger) Send(r Range, span memreg.Span) *Claim {
	l.Touch(r, Read)
	c := l.add(r, span)
	if c != nil {
		c.sum, c.summed = l.checksum(c)
	}
	return c
}

// Changed reports whether the program has changed a piece since Send.
func (l *Ledger) Changed(c *Claim) bool {
	if !c.summed {
		return false
	}
	sum, readable := l.checksum(c)
	return readable && sum != c.sum
}

var sumSeed = maphash.MakeSeed()

func (l *Ledger) checksum(c *Claim) (sum uint64, readable bool) {
	now := l.junk.scratch[:c.Count]
	readable = c.read(now)
	return maphash.Bytes(sumSeed, now), readable
}

func (c *Claim) read(to []byte) bool {
	return memreg.Copy([]memreg.Span{memreg.Bytes(to)}, c.span[:]) == nil
}

// Fill claims a piece of at most Sample bytes, and poisons it unless another request has a claim
// on it too, or *shared is set. Any Touch but a Write sets that. It returns nil if there is no room.
func (l *Ledger) Fill(r Range, span memreg.Span, shared *bool) *Claim {
	alone := !*shared
	l.overlapping(r, func(*Claim) { alone = false })
	c, size := l.add(r, span), int(r.Count)
	if c == nil {
		return nil
	}
	if c.shared = shared; !alone || l.poisoned+size > maxPoison || size > l.budget.Left {
		return c
	}
	if saved := make([]byte, size); c.read(saved) {
		c.saved = saved
		l.poisoned, l.budget.Left = l.poisoned+size, l.budget.Left-size
		if c.span[0].Replace(0, saved, l.junk.poison[:size]) != nil {
			l.lift(c) // some pages may have taken it
		}
	}
	return c
}

// lift replaces what is left of a claim's poison with the program's bytes.
func (l *Ledger) lift(c *Claim) {
	saved := c.saved
	if saved == nil {
		return
	}
	c.saved = nil
	l.poisoned, l.budget.Left = l.poisoned-len(saved), l.budget.Left+len(saved)
	now, poison := l.junk.scratch[:len(saved)], l.junk.poison[:len(saved)]
	if !c.read(now) {
		return
	}
	// The program may be storing to the other bytes, so those are not written back.
	eachRun(now, poison, func(start, end int) {
		_ = c.span[0].Replace(uint64(start), poison[start:end], saved[start:end]) // memory that has gone needs no bytes back
	})
}

// eachRun visits the ranges of now that still hold poison.
// Programs do store into posted buffers. Where one has filled all of it, a few of its bytes may
// look like poison by chance, so short runs count only at the ends of a buffer that has a long one.
func eachRun(now, poison []byte, visit func(start, end int)) {
	if slices.Equal(now, poison) {
		visit(0, len(now))
		return
	}
	const long = 4
	var ends [][2]int
	found := false
	for end := 0; end < len(now); end++ {
		start := end
		for end < len(now) && now[end] == poison[end] {
			end++
		}
		if end-start >= long {
			visit(start, end)
			found = true
		} else if start == 0 || end == len(now) {
			ends = append(ends, [2]int{start, end})
		}
	}
	for _, run := range ends {
		if found {
			visit(run[0], run[1])
		}
	}
}
