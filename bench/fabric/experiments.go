package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/fit"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
)

// fitPresets fits a ping-pong sweep to T = latency + size / bandwidth.
func fitPresets(ctx context.Context) (figures []figure, err error) {
	const realLatency, rounds = 5 * time.Millisecond, 5
	for _, speed := range fabric.Speeds() {
		if speed.Width != 4 {
			continue
		}
		c := start(ctx, "crossbar:hosts=2,link="+speed.Word(), int(realLatency/speed.Latency))
		a := c.connect(0, 1, 0)
		var line fit.Line
		for _, size := range []int{8, 1 << 10, 4 << 10, 16 << 10, 64 << 10} {
			times := make([]float64, rounds)
			for i := range times {
				times[i] = c.pingPong(a, size)
			}
			slices.Sort(times)
			line.Add(size, times[rounds/2])
		}
		if err := c.close(); err != nil {
			return nil, err
		}
		latency, perByte := line.Solve()
		figures = append(figures,
			near(speed.Word()+": latency, µs", latency/1e3, float64(speed.Latency)/1e3), near(speed.Word()+": Gb/s", 8/perByte, speed.Rate))
	}
	return figures, nil
}

// pingPong returns half a round trip, in nanoseconds of the fabric's clock.
func (c *cluster) pingPong(a *end, size int) (half float64) {
	c.do(func() error {
		began := a.device.Now()
		for _, from := range []*end{a, a.peer} {
			if _, err := from.peer.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{from.peer.mr.SGE(0, size)}}); err != nil {
				return err
			}
			c.post(from, verbs.OpSend, 0, size, 1)
			c.await(from.peer, 1)
		}
		half = float64(a.device.Now()-began) / 2
		return c.err
	})
	return half
}

// stream is from one host to another at a service level, and should get a share of a link.
type stream struct {
	from, to, level int
	share           float64
}

func across(hosts int, share float64) (streams []stream) {
	for host := range hosts {
		streams = append(streams, stream{host, (host + hosts/2) % hosts, 0, share})
	}
	return streams
}

var sharings = []struct {
	name, preset string
	streams      []stream
}{
	{"routes apart", "fattree:hosts=8,radix=4", []stream{{0, 2, 0, 1}, {1, 3, 0, 1}}},
	{"routes collide", "fattree:hosts=8,radix=4", []stream{{0, 2, 0, 0.5}, {1, 4, 0, 0.5}}},
	{"adaptive routes", "fattree:hosts=8,radix=4,routing=adaptive", []stream{{0, 2, 0, 1}, {1, 4, 0, 1}}},
	{"no taper", "fattree:hosts=8", across(8, 1)},
	{"2:1 taper", "fattree:hosts=8,taper=2", across(8, 0.5)},
	{"lanes 3:1", "crossbar:hosts=3,lanes=3:1", []stream{{0, 2, 0, 0.75}, {1, 2, 1, 0.25}}},
}

// shareLinks measures streams of writes while all of them are running.
func shareLinks(ctx context.Context) (figures []figure, err error) {
	const slowdown, size, count, gbps = 2000, 64 << 10, 60, 100
	for _, s := range sharings {
		c := start(ctx, s.preset+",link=edr4x", slowdown)
		var ends []*end
		for _, st := range s.streams {
			ends = append(ends, c.connect(st.from, st.to, st.level))
		}
		for _, e := range ends {
			c.post(e, verbs.OpRDMAWrite, verbs.SendSignaled, size, count)
		}
		var times [][]int64
		first, last := int64(0), int64(math.MaxInt64)
		for i, e := range ends {
			times = append(times, c.await(e, count))
			first, last = max(first, times[i][0]), min(last, times[i][count-1])
		}
		if err := c.close(); err != nil {
			return nil, err
		}
		for i, st := range s.streams {
			within := slices.DeleteFunc(times[i], func(t int64) bool { return t < first || t > last })
			if len(within) < 2 {
				return nil, fmt.Errorf("%s: the streams did not run together", s.name)
			}
			rate := 8 * size * float64(len(within)-1) / float64(within[len(within)-1]-within[0])
			figures = append(figures, near(fmt.Sprintf("%s: host%d to host%d, Gb/s", s.name, st.from, st.to), rate, st.share*gbps))
		}
	}
	return figures, nil
}

// carryPackets has the daemon carry full packets between random pairs, as fast as it can.
func carryPackets(ctx context.Context) ([]figure, error) {
	const hosts, count = 64, 32
	c := start(ctx, fmt.Sprintf("fattree:hosts=%d,taper=2", hosts), 1)
	var ends []*end
	for from, to := range rand.New(rand.NewPCG(1, 2)).Perm(hosts) {
		ends = append(ends, c.connect(from, to, 0))
	}
	began := time.Now()
	for _, e := range ends {
		c.post(e, verbs.OpRDMAWrite, verbs.SendSignaled, regionSize, count)
	}
	for _, e := range ends {
		c.await(e, count)
	}
	took, hops := time.Since(began), uint64(0)
	for _, link := range c.status().Links {
		hops += link.From[0].Packets + link.From[1].Packets
	}
	return []figure{{"million hops of 4 KiB packets a second", float64(hops) / took.Seconds() / 1e6, 1, math.Inf(1)}}, c.close()
}

// startLargeFabric takes the time from nothing to a write across 1,024 hosts.
func startLargeFabric(ctx context.Context) ([]figure, error) {
	began := time.Now()
	c := start(ctx, "fattree:hosts=1024", 1)
	a := c.connect(0, 1023, 0)
	c.post(a, verbs.OpRDMAWrite, verbs.SendSignaled, 8, 1)
	c.await(a, 1)
	return []figure{{"seconds until 1,024 hosts are ready", time.Since(began).Seconds(), 0, 2}}, c.close()
}

// allToAll runs a rank on each of 1,024 hosts, and checks what each gets from every other. It needs 19,000 open files.
func allToAll(ctx context.Context) ([]figure, error) {
	const hosts = 1024
	began := time.Now()
	err := mpi.Run(ctx, hosts, &mpi.Config{Daemon: &hca.Config{Fabric: fmt.Sprint("fattree:hosts=", hosts)}}, func(world *mpi.Comm) error {
		out, in := make([]int32, hosts), make([]int32, hosts)
		for to := range out {
			out[to] = int32(world.Rank()*hosts + to)
		}
		if err := mpi.Alltoall(world, out, in); err != nil {
			return err
		}
		for from, got := range in {
			if got != int32(from*hosts+world.Rank()) {
				return fmt.Errorf("the block from rank %d is wrong", from)
			}
		}
		return nil
	})
	return []figure{{"seconds for 1,024 ranks to start, Alltoall and end", time.Since(began).Seconds(), 0, math.Inf(1)}}, err
}
