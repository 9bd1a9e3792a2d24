//go:build linux

package conformance

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"github.com/softhca/softhca/verbs"
)

func smallMTU(c *verbs.ConnectConfig) { c.PathMTU = verbs.MTU256 }

var transferCases = []testCase{
	{"sizes around a word and the MTU", setup{}, copies(0, 1, 3, 4, 7, 8, 9, 63, 64, 65, 4095, 4096, 4097, 8192, 12289)},
	{"sizes around the smallest MTU", setup{tune: smallMTU}, copies(255, 256, 257, 512, 64*256, 64*256+1)},
	{"sizes around 1 MiB", setup{size: mib + kib}, copies(mib-1, mib, mib+1)},
	{"sizes around 4 MiB", setup{size: 4*mib + kib}, copies(4*mib, 4*mib+1)},

	{"every alignment", setup{}, func(w *world, a, b *end) {
		for i := range 64 {
			from, to, n := 64*i+i%8, 64*i+i/8, 16+i%11
			a.post(a.request(write, from, n, to), a.request(read, 8*kib+from, n, 8*kib+to))
		}
	}},
	{"the first and last bytes of a region", setup{size: 5000}, func(w *world, a, b *end) {
		for _, op := range copyOps {
			a.scramble(0, 5000)
			a.transfer(a.request(op, 4999, 1, 0))
			a.transfer(a.request(op, 0, 1, 4999))
			a.transfer(a.request(op, 0, 5000, 0))
		}
	}},
	{"no bytes need no keys", setup{}, func(w *world, a, b *end) {
		for _, op := range copyOps {
			for _, list := range [][]verbs.SGE{nil, {{Addr: 1, LKey: 1}}} {
				wr := a.small(op)
				wr.SGList, wr.Remote = list, verbs.RemoteAddr{Addr: 1, RKey: 1}
				a.transfer(wr)
			}
		}
	}},
	{"lists with empty entries", setup{cap: verbs.QPCap{MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 7, MaxRecvSGE: 6}},
		func(w *world, a, b *end) {
			for _, op := range copyOps {
				a.scramble(0, 32*kib)
				if takesReceive(op) { // a write with immediate data must leave these alone
					b.receive(verbs.SGE{}, b.MR.SGE(40001, 3), b.MR.SGE(0, 0), b.MR.SGE(30000, 4100), b.MR.SGE(50000, 9000), verbs.SGE{})
				}
				wr := a.request(op, 0, 0, 5)
				wr.SGList = []verbs.SGE{{}, a.MR.SGE(20001, 5000), {}, a.MR.SGE(7, 4096), a.MR.SGE(9000, 1), a.MR.SGE(9100, 2), {}}
				a.post(wr)
				w.settle()
			}
		}},
	{"inline data is copied during the call", setup{}, func(w *world, a, b *end) {
		for i, op := range []verbs.Opcode{write, writeImm, send, sendImm} {
			for _, n := range []int{1, 8, 63, 64} {
				wr := a.request(op, 0, 0, 100*i+n)
				wr.SGList, wr.Inline = nil, append([]byte(nil), noise()[100*n:][:n]...)
				if takesReceive(op) {
					b.receive(b.MR.SGE(100*i+n, 64))
				}
				a.post(wr)
				clear(wr.Inline)
				w.settle()
			}
		}
	}},
	{"fetch-add returns the old value in host order, and wraps", setup{}, func(w *world, a, b *end) {
		b.store(128, binary.NativeEndian.AppendUint64(nil, 0x0102030405060708))
		wr := a.small(fetchAdd)
		a.transfer(wr)
		w.equal("the result", a.MR.Load64(64), uint64(0x0102030405060708))
		w.equal("the target", b.MR.Load64(128), uint64(0x0102030405060709))
		wr.Add = math.MaxUint64
		a.transfer(wr)
		w.equal("the target", b.MR.Load64(128), uint64(0x0102030405060708))
	}},
	{"compare-swap stores only on a match", setup{}, func(w *world, a, b *end) {
		old := b.MR.Load64(128)
		for _, step := range []struct{ compare, want uint64 }{{old + 1, old}, {old, 42}} {
			wr := a.small(compareSwap)
			wr.Compare, wr.Swap = step.compare, 42
			a.transfer(wr)
			w.equal("the result", a.MR.Load64(64), old)
			w.equal("the target", b.MR.Load64(128), step.want)
		}
	}},
	{"an atomic's result may be unaligned and split", setup{}, func(w *world, a, b *end) {
		for _, op := range atomicOps {
			wr := a.small(op)
			wr.SGList = []verbs.SGE{a.MR.SGE(1, 3), {}, a.MR.SGE(101, 5)}
			a.transfer(wr)
		}
	}},
	{"a fence holds a request until a read has landed", setup{size: 3 * mib}, func(w *world, a, b *end) {
		overwrite, forward := a.request(write, 2*mib, kib, mib), a.request(write, mib, kib, 2*mib)
		overwrite.Flags |= verbs.SendFence
		forward.Flags |= verbs.SendFence
		a.post(a.request(read, 0, mib+kib, 0), overwrite, forward)
	}},
	{"more reads than MaxRdAtomic wait their turn", setup{tune: func(c *verbs.ConnectConfig) { c.MaxRdAtomic, c.MaxDestRdAtomic = 1, 1 }},
		func(w *world, a, b *end) {
			var batch []verbs.SendWR
			for i := range 20 {
				batch = append(batch, a.request(read, 100*i, 90, 200*i), a.request(fetchAdd, 8*kib+8*i, 8, 8*kib))
			}
			a.post(batch...)
		}},
	{"a queue pair connected to itself", setup{unconnected: true}, func(w *world, a, b *end) {
		a.peer = a
		a.connect(a.QP.Endpoint(), nil)
		for _, op := range allOps {
			a.scramble(64, 8)
			a.transfer(a.small(op))
		}
	}},
	{"PSNs count packets, and wrap", setup{unconnected: true}, func(w *world, a, b *end) {
		const first = 1<<24 - 20
		for _, e := range []*end{a, b} {
			attr := e.attributes()
			attr.SQPSN, attr.RQPSN = first, first
			e.walk(verbs.StateRTS, attr)
		}
		next := first
		step := func(wr verbs.SendWR, packets int) {
			a.transfer(wr)
			next = (next + packets) % (1 << 24)
			here, there := a.query(), b.query()
			w.equal("the PSNs", []verbs.PSN{here.SQPSN, there.RQPSN, there.SQPSN, here.RQPSN},
				[]verbs.PSN{verbs.PSN(next), verbs.PSN(next), first, first})
		}
		for _, op := range copyOps {
			step(a.request(op, 0, 0, 0), 1)
			step(a.request(op, 0, kib, 0), 1)
			step(a.request(op, 0, 5*kib+1, 0), 6)
			step(a.small(fetchAdd), 1)
		}
	}},
	{"completions keep their order when requests change lanes", setup{size: 4*mib + kib}, func(w *world, a, b *end) {
		// Nothing is polled until the end, so both lanes' completions wait together.
		for i := range 3 {
			for _, n := range []int{8, 16, longestDirect + 1} {
				b.receive(b.MR.SGE(i, n))
				a.post(a.request(sendImm, n%100, n, 0))
				w.checkLanes()
				a.backlog = false
			}
		}
	}},
}

// copies moves each size with each opcode. The model checks every other byte as a guard.
func copies(sizes ...int) func(w *world, a, b *end) {
	return func(w *world, a, b *end) {
		for _, n := range sizes {
			for i, op := range map[verbs.QPType]ops{verbs.RC: copyOps, verbs.UC: ucOps, verbs.UD: udOps}[a.QP.Type()] {
				a.scramble(64+i, n)
				a.transfer(a.request(op, 64+i, n, 128+3*i))
			}
		}
	}
}

func TestLongestMessage(t *testing.T) {
	if testing.Short() || raceDetector {
		t.Skip("it moves 2 GiB")
	}
	// Both lists name a little memory many times: faulting in 2 GiB takes seconds.
	const pieces, piece = 16, 128 * mib
	w, a, b := anyWorld(t, setup{cap: verbs.QPCap{MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: pieces, MaxRecvSGE: pieces + 1}})
	source, err := a.PD.AllocMR(piece+pieces, 0)
	w.keep(source, err)
	target, err := b.PD.AllocMR(piece+pieces, allRights)
	w.keep(target, err)
	for off := 0; off < piece; off += 4 * mib {
		copy(source.Bytes()[off:], noise()[off/kib:][:4*mib+pieces])
	}
	wr := verbs.SendWR{Opcode: send, Flags: verbs.SendSignaled}
	var into []verbs.SGE
	var want []byte // each piece lands one byte on, and so leaves the first byte of the one before
	for i := range pieces {
		wr.SGList, into = append(wr.SGList, source.SGE(pieces-i, piece)), append(into, target.SGE(i, piece))
		want = append(want, source.Bytes()[pieces-i])
	}

	b.receive(append(into, target.SGE(piece+pieces-1, 1))...)
	a.submit(wr)
	w.equal("the send's status", a.Wait().Status, verbs.StatusSuccess)
	w.equal("the length received", b.Wait().ByteLen, 1<<31)
	w.equal("the first byte of each piece", target.Bytes()[:pieces], want)
	w.equal("whether the last piece is whole", bytes.Equal(target.Bytes()[pieces-1:][:piece], source.Bytes()[1:][:piece]), true)
	w.equal("the byte after the message", target.Bytes()[piece+pieces-1], byte(0))
}
