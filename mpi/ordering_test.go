//go:build linux

package mpi_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/mpi"
)

// letter is a message of random traffic. Its content comes from its id.
type letter struct{ id, from, to, tag, size, mode int }

const longestLetter = 150 * kib

func randomLetters(random *rand.Rand, ranks, count int) []letter {
	letters := make([]letter, count)
	for i := range letters {
		longest := []int{40, 40, 300, 300, 20 * kib, longestLetter}[random.IntN(6)]
		letters[i] = letter{random.IntN(1 << 20), random.IntN(ranks), random.IntN(ranks), random.IntN(3), random.IntN(longest), random.IntN(3)}
	}
	return letters
}

// exchangeLetters sends a rank's letters, while it posts receives for them at random. The model is the standard's
// rule: taken in the order of their posting, each receive gets the first letter that it matches of those that its sender has left.
func exchangeLetters(c *mpi.Comm, letters []letter, random *rand.Rand, spare [][]byte) {
	type receive struct {
		source, tag int
		buf         []byte
		request     mpi.Request
	}
	outgoing := slices.DeleteFunc(slices.Clone(letters), func(l letter) bool { return l.from != c.Rank() })
	due := slices.DeleteFunc(slices.Clone(letters), func(l letter) bool { return l.to != c.Rank() })
	first := func(among []letter, source, tag int) int {
		return slices.IndexFunc(among, func(l letter) bool { return l.from == source && (tag == mpi.AnyTag || l.tag == tag) })
	}
	var sends []mpi.Request
	send := func(n int) {
		for ; n > 0 && len(outgoing) > 0; n, outgoing = n-1, outgoing[1:] {
			l := outgoing[0]
			sends = append(sends, sendModes[l.mode].nonblocking(c, content(l.id, l.size), l.to, l.tag))
		}
	}
	for len(due) > 0 {
		// The receives of a batch are sure to be matched. After one from any source, only those like it are.
		var batch []receive
		unclaimed, wild := slices.Clone(due), false
		for n := 1 + random.IntN(len(spare)); len(batch) < n && len(unclaimed) > 0; {
			l := unclaimed[random.IntN(len(unclaimed))]
			r := receive{source: l.from, tag: []int{l.tag, l.tag, mpi.AnyTag}[random.IntN(3)], buf: spare[len(batch)]}
			if wild {
				r.tag = batch[len(batch)-1].tag
				if r.tag != mpi.AnyTag && r.tag != l.tag {
					break
				}
			}
			i := first(unclaimed, l.from, r.tag)
			if unclaimed = slices.Delete(unclaimed, i, i+1); wild || random.IntN(5) == 0 {
				r.source, wild = mpi.AnySource, true
			}
			send(random.IntN(4))
			r.request = mpi.Irecv(c, r.buf, r.source, r.tag)
			batch = append(batch, r)
		}
		for _, r := range batch {
			for len(outgoing) > 0 && !isComplete(r.request) {
				send(1)
			}
			s := waited(r.request)
			i := first(due, s.Source, r.tag)
			insist(i >= 0 && (r.source == mpi.AnySource || r.source == s.Source), "a receive from %d with tag %d got %+v", r.source, r.tag, s)
			isStatus(s, due[i].from, due[i].tag, due[i].size)
			holds(r.buf[:s.Count], due[i].id)
			due = slices.Delete(due, i, i+1)
		}
	}
	send(len(outgoing))
	sure(mpi.WaitAll(sends...))
}

func randomTraffic(t *testing.T, ranks int, cfg *mpi.Config, rounds int) {
	if testing.Short() {
		rounds = (rounds + 3) / 4
	}
	play(t, ranks, cfg, func(c *mpi.Comm) {
		sure(c.BufferAttach(64 * mib))
		spare := slices.Collect(slices.Chunk(make([]byte, 12*longestLetter), longestLetter))
		for seed := range uint64(rounds) {
			letters := randomLetters(rand.New(rand.NewPCG(seed, 0)), ranks, 400)
			exchangeLetters(c, letters, rand.New(rand.NewPCG(seed, uint64(1+c.Rank()))), spare)
			sure(mpi.Barrier(c))
		}
	})
}

func TestRandomTrafficKeepsItsOrder(t *testing.T) {
	for i, cfg := range []mpi.Config{{}, {Rings: 1, InlineLimit: mpi.Off}, {EagerLimit: mpi.Off, NoProgress: true}, {EagerLimit: mib, CacheLimit: mpi.Off}} {
		for _, ranks := range []int{2, 5} {
			t.Run(fmt.Sprintf("config %d, %d ranks", i, ranks), func(t *testing.T) { randomTraffic(t, ranks, &cfg, 8) })
		}
	}
}

func TestRandomTrafficKeepsItsOrderOverALossyNetwork(t *testing.T) {
	t.Parallel()
	randomTraffic(t, 4, overUDP(t, mpi.Config{}, ctl.Mishaps{Loss: 0.01, Duplicate: 0.02, Reorder: 0.02}), 4)
}

func TestManyGoroutinesCallAtOnce(t *testing.T) {
	const goroutines, rounds = 8, 60
	onEachPath(t, func(t *testing.T, cfg *mpi.Config) {
		play(t, 2, cfg, func(c *mpi.Comm) {
			other := 1 - c.Rank()
			together(c, goroutines, func(tag int) {
				space := make([]byte, longestLetter)
				for round := range rounds {
					seed, buf := tag*rounds+round, space[:[]int{8, 300, 9 * kib, longestLetter}[(round+tag)%4]]
					if (round+tag)%2 == c.Rank() {
						sure(sendModes[round/2%2].blocking(c, content(seed, len(buf)), other, tag))
					} else {
						isStatus(got(mpi.Recv(c, buf, mpi.AnySource, tag)), other, tag, len(buf))
						holds(buf, seed)
					}
				}
			})
			sure(mpi.Barrier(c))
			// Matched probes give each message to one goroutine.
			together(c, goroutines, func(i int) {
				for round := range rounds {
					r := mpi.Isend(c, content(i+round, 400*(i+round)), other, i+round)
					m, s, err := mpi.Mprobe[byte](c, mpi.AnySource, mpi.AnyTag)
					sure(err)
					buf := make([]byte, s.Count)
					isStatus(got(mpi.Mrecv(m, buf)), other, s.Tag, 400*s.Tag)
					holds(buf, s.Tag)
					waited(r)
				}
			})
		})
	})
}
