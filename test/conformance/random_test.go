//go:build linux

package conformance

import (
	"fmt"
	"math/rand/v2"

	"github.com/softhca/softhca/verbs"
)

const (
	randomSeeds  = 6
	randomRounds = 25
	// Each end's requests keep to one half of both regions, so both can run at once.
	half = 32 * kib
	// Each entry of a list keeps to one stripe of that half, so entries never overlap.
	stripes = 4
	stripe  = half / stripes
)

// randomCases give the same sequences to every lane, and each must agree with the model.
func randomCases() (cases []testCase) {
	for seed := range uint64(randomSeeds) {
		mtu := func(c *verbs.ConnectConfig) { c.PathMTU = verbs.MTU256 + verbs.MTU(seed%5) }
		cases = append(cases, testCase{fmt.Sprint("seed ", seed), setup{size: 2 * half, tune: mtu}, func(w *world, a, b *end) {
			random := rand.New(rand.NewPCG(seed, seed))
			generators := []generator{{random, a, 0}, {random, b, half}}
			for range randomRounds {
				for _, g := range generators {
					g.e.scramble(g.base, half)
				}
				for _, g := range generators {
					g.post(g.batch())
				}
				w.settle()
			}
			if seed%3 != 0 {
				generators[seed%2].endInFault()
			}
		}})
	}
	return cases
}

type generator struct {
	*rand.Rand
	e    *end
	base int
}

// batch returns valid requests, and posts the receives that they need.
func (g generator) batch() []verbs.SendWR {
	wrs := make([]verbs.SendWR, 1+g.IntN(12))
	fetching := false
	for i := range wrs {
		wr := g.request()
		// Without a fence, the standard lets a request overtake an earlier read's data.
		if fetching && wr.Opcode != read || g.IntN(8) == 0 {
			wr.Flags, fetching = wr.Flags|verbs.SendFence, false
		}
		fetching = fetching || facts[wr.Opcode].fetches
		if i < len(wrs)-1 && g.IntN(2) == 0 {
			wr = unsignaled(wr)
		}
		wrs[i] = wr
	}
	return wrs
}

func (g generator) request() verbs.SendWR {
	op := allOps[g.IntN(len(allOps))]
	n := g.IntN([]int{2, 20, 600, stripe}[g.IntN(4)])
	remote := g.IntN(half - n)
	if facts[op].atomic {
		n, remote = 8, 8*g.IntN(4) // few words, so that atomics meet
	}
	wr := g.e.request(op, 0, 0, g.base+remote)
	wr.SGList, wr.Add, wr.Swap = g.list(g.e, n), g.Uint64(), g.Uint64()
	if op == compareSwap && g.IntN(2) == 0 {
		wr.Compare = g.e.peer.MR.Load64(g.base + remote)
	}
	if !facts[op].fetches && n <= 64 && g.IntN(2) == 0 {
		wr.SGList, wr.Inline = nil, noise()[g.IntN(kib):][:n]
	}
	if takesReceive(op) {
		g.e.peer.receive(g.list(g.e.peer, min(n+g.IntN(2)*g.IntN(100), stripe))...)
	}
	return wr
}

// list cuts n bytes, at most a stripe, into entries. Some may be empty.
func (g generator) list(owner *end, n int) (list []verbs.SGE) {
	order := g.Perm(stripes)[:1+g.IntN(stripes)]
	for i, s := range order {
		take := n
		if i < len(order)-1 {
			take = g.IntN(2) * g.IntN(n+1)
		}
		list = append(list, owner.MR.SGE(g.base+s*stripe+g.IntN(stripe-take+1), take))
		n -= take
	}
	return list
}

// post hands the requests over in calls of random length.
func (g generator) post(wrs []verbs.SendWR) {
	for len(wrs) > 0 {
		n := 1 + g.IntN(len(wrs))
		g.e.post(wrs[:n]...)
		wrs = wrs[n:]
	}
}

// endInFault posts one list of valid requests, a faulty one, and more that must not run.
func (g generator) endInFault() {
	e, good := g.e, g.batch()
	bad := e.request([]verbs.Opcode{write, read, fetchAdd}[g.IntN(3)], g.base, 8, g.base)
	status := verbs.StatusLocProtErr
	if bad.Flags |= verbs.SendFence; g.IntN(2) == 0 {
		bad.SGList[0].LKey = 0
	} else {
		bad.Remote.RKey, status = 0, verbs.StatusRemAccessErr
	}
	rest := []verbs.SendWR{bad, unsignaled(e.small(read)), e.small(write)}
	rest[1].Flags |= verbs.SendFence
	if e.w.lane.lossy { // a responder that has failed repeats no acknowledgement
		e.post(good...)
		e.w.settle()
		good = nil
	}
	e.expect(good...)
	e.expectFailure(status, rest...)
	e.submit(append(good, rest...)...)
}
