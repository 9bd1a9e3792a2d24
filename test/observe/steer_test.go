//go:build linux

package observe

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

const unsteered = "no eBPF steering"

type drops = map[string]uint64

// eitherWay runs a test with the programs, and as a user who may not load them.
func eitherWay(t *testing.T, test func(t *testing.T, ebpf bool, start func(flags ...string) *rig.Daemon)) {
	t.Parallel()
	for _, ebpf := range []bool{true, false} {
		t.Run(fmt.Sprint("ebpf=", ebpf), func(t *testing.T) {
			t.Parallel()
			if setting, _ := os.ReadFile("/proc/sys/kernel/unprivileged_bpf_disabled"); !ebpf && string(setting) == "0\n" {
				t.Skip("this system lets every user load eBPF programs")
			}
			test(t, ebpf, func(flags ...string) (d *rig.Daemon) {
				if ebpf || os.Geteuid() == 0 {
					d = startService(t, ebpf, flags...)
				} else {
					d = rig.StartDaemon(t, rig.Machine{}, flags...)
				}
				if attached := d.Counts().Steered != nil; attached != ebpf {
					t.Fatalf("programs attached: %v", attached)
				}
				return d
			})
		})
	}
}

func nonZero(counts drops) drops {
	maps.DeleteFunc(counts, func(_ string, n uint64) bool { return n == 0 })
	return counts
}

func total(counts drops) (sum uint64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func wantDrops(t *testing.T, d *rig.Daemon, all, inKernel drops) {
	t.Helper()
	rig.Eventually(t, "the drops", func() bool { return total(d.Counts().Drops) >= total(all) })
	counts := d.Counts()
	want(t, "all drops", fmt.Sprint(nonZero(counts.Drops)), fmt.Sprint(all))
	if counts.Steered != nil {
		want(t, "the kernel's drops", fmt.Sprint(nonZero(counts.KernelDrops)), fmt.Sprint(inKernel))
	}
}

// absent returns a number that no queue pair has, on the same worker as e's.
func (e *end) absent() verbs.QPN {
	if num := e.qp.Num() + 800; uint16(num) != uint16(wire.ManagementQPN) {
		return num
	}
	return e.qp.Num() + 808
}

func (e *end) wantDatagram(t *testing.T, text string) {
	t.Helper()
	wc := e.wait()
	check(wc.Err())
	want(t, "the datagram", string(e.mr.Bytes()[ib.GRHSize:wc.ByteLen]), text)
}

func TestDropsAreCountedByCause(t *testing.T) {
	eitherWay(t, func(t *testing.T, _ bool, start func(...string) *rig.Daemon) {
		for _, workers := range []string{"1", "4"} {
			address, friend := udp.RandomLoopback(), udp.RandomLoopback()
			near := netip.PrefixFrom(friend, 30).Masked()
			d := start("--listen", address.String(), "--workers", workers, "--allow", near.String()+",::/0,10.0.0.0/8")
			e, p := openEnd(t, d, verbs.UD), newAdapter(t, friend, address)
			outside := friend.As4()
			outside[3] ^= 4
			stranger := newAdapter(t, netip.AddrFrom4(outside), address)
			live, absent := e.qp.Num(), e.absent()

			stranger.send(stranger.datagram(live, "one"))
			stranger.send([]byte("runt"))
			stranger.send(stranger.datagram(live, "a batch of"), stranger.datagram(live, "the three."), stranger.datagram(live, "end"))
			p.send(nil)
			p.send(make([]byte, wire.MinPacket-1))
			p.send([]byte("three"), []byte("runts"), []byte("."))
			p.send(p.datagram(absent, "one"))
			p.send(p.packet(wire.Header{DestQPN: absent}, ""))
			inKernel := drops{"not_allowed": 5, "runt": 5, "unknown_qp": 2}
			wantDrops(t, d, inKernel, inKernel)

			// What the kernel cannot be sure of, it leaves to the daemon.
			p.send(p.packet(wire.Header{Opcode: wire.OpcodeCongestion, DestQPN: absent}, "sixteen reserved"))
			p.send(p.datagram(wire.ManagementQPN, "no CM message"))
			p.send(append(p.datagram(absent, "odd"), 0))
			e.expect()
			p.send(p.datagram(absent, "lost"), p.datagram(live, "kept"), []byte("runt"))
			e.wantDatagram(t, "kept")
			all := drops{"not_allowed": 5, "runt": 6, "unknown_qp": 3, "congestion_notification": 1, "malformed": 1, "bad_icrc": 1}
			wantDrops(t, d, all, inKernel)

			if check(e.qp.Close()); uint16(live) != uint16(wire.ManagementQPN) {
				p.send(p.datagram(live, "too late"))
				all["unknown_qp"]++
				inKernel["unknown_qp"]++
				wantDrops(t, d, all, inKernel)
			}
		}
	})
}

func TestPacketsGoToTheWorkerOfTheirQP(t *testing.T) {
	eitherWay(t, func(t *testing.T, ebpf bool, start func(...string) *rig.Daemon) {
		for _, workers := range []int{1, 4} {
			address := udp.RandomLoopback()
			d := start("--listen", address.String(), "--workers", fmt.Sprint(workers))
			// All come from one port, so the kernel's own choice would be a single worker.
			p, steered := newAdapter(t, udp.RandomLoopback(), address), make([]uint64, workers)
			for i := range 6 {
				e := openEnd(t, d, verbs.UD)
				var batch [][]byte
				for n := range i + 1 {
					must(e.qp.PostRecv(verbs.RecvWR{SGList: []verbs.SGE{e.mr.SGE(n*64, 64)}}))
					batch = append(batch, p.datagram(e.qp.Num(), fmt.Sprint(n)))
				}
				p.send(batch...)
				for n := range batch {
					want(t, "the status", e.wait().Status, verbs.StatusSuccess)
					want(t, "the order", int(e.mr.Bytes()[n*64+ib.GRHSize]-'0'), n)
				}
				steered[int(e.qp.Num())%workers] += uint64(len(batch))
			}
			if got := d.Counts().Steered; ebpf && !slices.Equal(got, steered) {
				t.Errorf("the workers got %v packets; want %v", got, steered)
			}
		}
	})
}

func TestDaemonsStillHearOfUnknownQPs(t *testing.T) {
	eitherWay(t, func(t *testing.T, ebpf bool, start func(...string) *rig.Daemon) {
		address := udp.RandomLoopback()
		here, there := start("--listen", udp.RandomLoopback().String()), start("--listen", address.String(), "--workers", "2")
		a, b := openEnd(t, here, verbs.UD), openEnd(t, there, verbs.UD)
		nobody := b.qp.Endpoint()
		nobody.QPN = b.absent()
		a.sendTo(nobody, "anyone?")
		rig.Eventually(t, "the notice", func() bool { return strings.Contains(must(a.qp.LastDrop()), "has no qp") })

		// But a flood from a daemon's port does not all get through.
		p := newPeer(t, netip.AddrPortFrom(udp.RandomLoopback(), udp.FirstSourcePort), address)
		packet, sent := p.datagram(nobody.QPN, "flood"), uint64(1)
		rig.Eventually(t, "the kernel to drop some", func() bool {
			for range 20 {
				p.send(packet)
				sent++
			}
			return !ebpf || there.Counts().KernelDrops["unknown_qp"] > 0
		})
		rig.Eventually(t, "all to be counted", func() bool { return there.Counts().Drops["unknown_qp"] == sent })
	})
}

func TestMissingPrivilegeIsSaidOnce(t *testing.T) {
	eitherWay(t, func(t *testing.T, ebpf bool, start func(...string) *rig.Daemon) {
		d := start("--listen", udp.RandomLoopback().String()+","+udp.RandomLoopback().String())
		times := map[bool]int{false: 1}[ebpf]
		want(t, "mentions", strings.Count(d.Written(), unsteered), times)
		want(t, "remedies", strings.Count(d.Written(), "CAP_BPF"), times)
	})
}

// The kernel counts a filter's drops as a socket's, and a batch as one.
func TestOverflowsAreToldFromTheFiltersDrops(t *testing.T) {
	eitherWay(t, func(t *testing.T, _ bool, start func(...string) *rig.Daemon) {
		address := udp.RandomLoopback()
		d := start("--listen", address.String())
		p := newAdapter(t, udp.RandomLoopback(), address)
		p.send(slices.Repeat([][]byte{[]byte("runt")}, 50)...)
		wantDrops(t, d, drops{"runt": 50}, drops{"runt": 50})

		const sent = 200 // more than any socket of the daemon's holds
		whileStopped(t, d.Process, func() {
			for range sent {
				p.send(make([]byte, 60<<10))
			}
		})
		rig.Eventually(t, "all to be counted", func() bool { return total(d.Counts().Drops) == 50+sent })
		if got := d.Counts().Drops; got["socket_overflow"] == 0 || got["socket_overflow"]+got["bad_icrc"] != sent {
			t.Errorf("the drops are %v", nonZero(got))
		}
	})
}

func TestOverflowsOfAGroupOutlastIt(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, "--listen", udp.RandomLoopback().String())
	e := openEnd(t, d, verbs.UD)
	group := e.group()
	e.join(group)
	p := newAdapter(t, udp.RandomLoopback(), wire.Address(group.GID))
	const sent = 200
	whileStopped(t, d.Process, func() {
		for range sent {
			p.send(make([]byte, 60<<10))
		}
	})
	rig.Eventually(t, "all to be counted", func() bool { return total(d.Counts().Drops) == sent })
	check(e.qp.DetachMcast(group.GID, group.LID))
	want(t, "drops", total(d.Counts().Drops), sent)
}

func TestAllowOnIPv6(t *testing.T) {
	t.Parallel()
	near, far := rig.Network(t, 1500)
	sender := rig.StartDaemon(t, near, "--listen", near.IPv6.String())
	a := openEnd(t, sender, verbs.UD)
	for allow, admitted := range map[string]bool{"2001:db8::/127": true, "2001:db8::2/127,0.0.0.0/0": false, "0.0.0.0/0": false} {
		t.Run(allow, func(t *testing.T) {
			d := rig.StartDaemon(t, far, "--listen", far.IPv6.String(), "--allow", allow, "--workers", "4")
			b := openEnd(t, d, verbs.UD)
			b.expect()
			if a.sendTo(b.qp.Endpoint(), "hello"); admitted {
				b.wantDatagram(t, "hello")
				want(t, "its worker's packets", d.Counts().Steered[b.qp.Num()%4], 1)
				return
			}
			wantDrops(t, d, drops{"not_allowed": 1}, drops{"not_allowed": 1})
			want(t, "drops in the kernel", d.Counts().KernelDrops["not_allowed"], 1)
		})
	}
}
