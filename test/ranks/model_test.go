//go:build linux

package ranks

import (
	"slices"

	"github.com/softhca/softhca/mpi"
)

type word = uint64

// compose does not commute: each word is a function x → high·x + low.
func compose(a, b word) word { return (a>>32*(b>>32))<<32 | word(uint32(b>>32*a+b)) }

// input is the seed of what the ranks contribute.
type input word

func (in input) at(rank, i int) word {
	return (word(in)<<40+word(rank)<<24+word(i))*0x9e37_79b9_7f4a_7c15 | 1<<32
}

// setting is one way to call a collective.
type setting struct {
	rank, size, root int
	n                int // the elements of a block, or of all if there are no blocks
	inPlace, ordered bool
}

func (s setting) op() mpi.Op[word] {
	if s.ordered {
		return mpi.NewOp(compose, false)
	}
	return mpi.Sum[word]()
}

// fold sets out to the serial reduction of the first ranks, from element first on.
func (s setting) fold(out []word, in input, ranks, first int) {
	for rank := range ranks {
		for i := range out {
			switch next := in.at(rank, first+i); {
			case rank == 0:
				out[i] = next
			case s.ordered:
				out[i] = compose(out[i], next)
			default:
				out[i] += next
			}
		}
	}
}

func fill(out []word, in input, rank, first int) {
	for i := range out {
		out[i] = in.at(rank, first+i)
	}
}

// layout is the blocks of a buffer.
type layout struct {
	counts, offsets []int
	length          int
}

func (l layout) of(buf []word, rank int) []word { return buf[l.offsets[rank]:][:l.counts[rank]] }

// lay returns equal blocks, or else uneven and empty ones, backwards and with gaps. The
// block of a in the layout of b is as long as that of b in the layout of a.
func (s setting) lay(uneven bool, owner int) layout {
	l := layout{make([]int, s.size), make([]int, s.size), 0}
	for i := range s.size {
		rank, count := i, s.n
		if uneven {
			rank = s.size - 1 - i
			count = []int{s.n + 1, 2 * s.n, 0, s.n}[(rank+owner)%4]
			l.length += 2
		}
		l.counts[rank], l.offsets[rank], l.length = count, l.length, l.length+count
	}
	return l
}

func (l layout) datatypes() []*mpi.Datatype {
	return series(len(l.counts), func(rank int) *mpi.Datatype {
		count, at := l.counts[rank], l.offsets[rank]
		if count == 0 {
			return nil
		}
		return mpi.Indexed([]int{count - count/2, count / 2}, []int{at + count/2, at})
	})
}

// trial is a call's buffers and arguments, and what it must do.
type trial struct {
	send, recv []word
	args       []any
	load       func(in input)
	want       func(recv []word, in input) // changes recv as the call must
	loose      int                         // the elements at recv's end that may change too
}

type collective struct {
	name   string
	forms  [3]any // blocking, nonblocking and persistent
	traits trait
	make   func(s setting, uneven bool) trial
}

type trait int

const (
	rooted trait = 1 << iota
	reduces
	whole // n counts all the elements
	uneven
)

var collectives = []collective{
	{"Bcast", [3]any{mpi.Bcast[word], mpi.Ibcast[word], mpi.BcastInit[word]}, rooted | whole, bcast},
	{"Gather", [3]any{mpi.Gather[word], mpi.Igather[word], mpi.GatherInit[word]}, rooted, gather},
	{"Gatherv", [3]any{mpi.Gatherv[word], mpi.Igatherv[word], mpi.GathervInit[word]}, rooted | uneven, gather},
	{"Scatter", [3]any{mpi.Scatter[word], mpi.Iscatter[word], mpi.ScatterInit[word]}, rooted, scatter},
	{"Scatterv", [3]any{mpi.Scatterv[word], mpi.Iscatterv[word], mpi.ScattervInit[word]}, rooted | uneven, scatter},
	{"Allgather", [3]any{mpi.Allgather[word], mpi.Iallgather[word], mpi.AllgatherInit[word]}, 0, allgather},
	{"Allgatherv", [3]any{mpi.Allgatherv[word], mpi.Iallgatherv[word], mpi.AllgathervInit[word]}, uneven, allgather},
	{"Alltoall", [3]any{mpi.Alltoall[word], mpi.Ialltoall[word], mpi.AlltoallInit[word]}, 0, alltoall},
	{"Alltoallv", [3]any{mpi.Alltoallv[word], mpi.Ialltoallv[word], mpi.AlltoallvInit[word]}, uneven, alltoall},
	{"Alltoallw", [3]any{mpi.Alltoallw[word], mpi.Ialltoallw[word], mpi.AlltoallwInit[word]}, uneven, alltoallw},
	{"Reduce", [3]any{mpi.Reduce[word], mpi.Ireduce[word], mpi.ReduceInit[word]}, rooted | reduces | whole, reduce},
	{"Allreduce", [3]any{mpi.Allreduce[word], mpi.Iallreduce[word], mpi.AllreduceInit[word]}, reduces | whole, allreduce},
	{"ReduceScatter", [3]any{mpi.ReduceScatter[word], mpi.IreduceScatter[word], mpi.ReduceScatterInit[word]}, reduces | uneven, reduceScatter},
	{"ReduceScatterBlock", [3]any{mpi.ReduceScatterBlock[word], mpi.IreduceScatterBlock[word], mpi.ReduceScatterBlockInit[word]}, reduces, reduceScatter},
	{"Scan", [3]any{mpi.Scan[word], mpi.Iscan[word], mpi.ScanInit[word]}, reduces, scan},
	{"Exscan", [3]any{mpi.Exscan[word], mpi.Iexscan[word], mpi.ExscanInit[word]}, reduces, exscan},
}

// absent is what stands for a buffer in place: nil, or the other buffer itself.
func (s setting) absent(other []word) []word {
	if s.n%2 == 0 {
		return nil
	}
	return other
}

func bcast(s setting, _ bool) trial {
	buf := make([]word, s.n)
	return trial{recv: buf, args: []any{buf, s.root},
		load: func(in input) { fill(buf, in, s.rank, 0) },
		want: func(recv []word, in input) { fill(recv, in, s.root, 0) }}
}

func allgather(s setting, uneven bool) trial { return collect(s, uneven, true) }

func gather(s setting, uneven bool) trial {
	t := collect(s, uneven, s.rank == s.root)
	t.args = append(t.args, s.root)
	return t
}

func collect(s setting, uneven, receives bool) (t trial) {
	l := s.lay(uneven, 0)
	own := make([]word, l.counts[s.rank])
	if receives {
		t.recv = make([]word, l.length)
	}
	if t.send, t.args = own, []any{own, t.recv}; receives && s.inPlace {
		own, t.args[0] = l.of(t.recv, s.rank), s.absent(t.recv)
	}
	if uneven && receives {
		t.args = append(t.args, l.counts, l.offsets)
	} else if uneven {
		t.args = append(t.args, []int(nil), []int(nil))
	}
	t.load = func(in input) { fill(own, in, s.rank, 0) }
	t.want = func(recv []word, in input) {
		for rank := 0; rank < s.size && receives; rank++ {
			fill(l.of(recv, rank), in, rank, 0)
		}
	}
	return t
}

func scatter(s setting, uneven bool) (t trial) {
	l := s.lay(uneven, 0)
	if s.rank == s.root {
		t.send = make([]word, l.length)
	}
	if t.args = []any{t.send}; uneven {
		t.args = append(t.args, l.counts, l.offsets)
	}
	if s.rank == s.root && s.inPlace {
		t.args = append(t.args, s.absent(t.send), s.root)
	} else {
		t.recv = make([]word, l.counts[s.rank])
		t.args = append(t.args, t.recv, s.root)
	}
	t.load = func(in input) { fill(t.send, in, s.rank, 0) }
	t.want = func(recv []word, in input) { fill(recv, in, s.root, l.offsets[s.rank]) }
	return t
}

// both makes buffers of one length. In place there is only recv.
func (s setting) both(length int) (t trial) {
	t.recv = make([]word, length)
	source := t.recv
	if t.args = []any{s.absent(t.recv), t.recv}; !s.inPlace {
		t.send = make([]word, length)
		source, t.args[0] = t.send, t.send
	}
	t.load = func(in input) { fill(source, in, s.rank, 0) }
	return t
}

func alltoall(s setting, uneven bool) trial {
	l := s.lay(uneven, s.rank)
	t := s.both(l.length)
	if uneven && s.inPlace {
		t.args = []any{t.send, []int(nil), []int(nil), t.recv, l.counts, l.offsets}
	} else if uneven {
		t.args = []any{t.send, l.counts, l.offsets, t.recv, l.counts, l.offsets}
	}
	t.want = func(recv []word, in input) {
		for rank := range s.size {
			fill(l.of(recv, rank), in, rank, s.lay(uneven, rank).offsets[s.rank])
		}
	}
	return t
}

func alltoallw(s setting, _ bool) trial {
	t, types := alltoall(s, true), s.lay(true, s.rank).datatypes()
	if t.args = []any{t.send, types, t.recv, types}; s.inPlace {
		t.args[1] = []*mpi.Datatype(nil)
	}
	return t
}

// reduction leaves the rank with the result for the first ranks.
func (s setting) reduction(ranks int) trial {
	t := s.both(s.n)
	t.args = append(t.args, s.op())
	t.want = func(recv []word, in input) { s.fold(recv, in, ranks, 0) }
	return t
}

func allreduce(s setting, _ bool) trial { return s.reduction(s.size) }
func scan(s setting, _ bool) trial      { return s.reduction(s.rank + 1) }
func exscan(s setting, _ bool) trial    { return s.reduction(s.rank) }

func reduce(s setting, _ bool) trial {
	ranks := 0
	if s.rank == s.root {
		ranks = s.size
	}
	t := s.reduction(ranks)
	t.args = append(t.args, s.root)
	return t
}

func reduceScatter(s setting, uneven bool) trial {
	counts, first, total := s.lay(uneven, 0).counts, 0, 0
	for rank, count := range counts {
		if rank == s.rank {
			first = total
		}
		total += count
	}
	t, own := s.both(total), counts[s.rank]
	if t.loose = total - own; !s.inPlace {
		t.recv, t.loose = slices.Clone(t.recv[:own]), 0
		t.args[1] = t.recv
	}
	if uneven {
		t.args = append(t.args, counts)
	}
	t.args = append(t.args, s.op())
	t.want = func(recv []word, in input) { s.fold(recv[:own], in, s.size, first) }
	return t
}
