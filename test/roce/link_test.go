//go:build linux

package roce

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func randomize(b []byte) { _, _ = rand.NewChaCha8([32]byte{}).Read(b) }

func run(t *testing.T, m rig.Machine, line string) {
	t.Helper()
	words := strings.Fields(line)
	rig.NeedTools(t, words[0])
	rig.Run(t, m.Command(words[0], words[1:]...))
}

// tap returns a socket that gets the IPv4 datagrams that arrive at a machine.
func tap(t *testing.T, m rig.Machine) int {
	namespace := must(os.Open("/run/netns/" + m.Namespace))(t)
	defer namespace.Close()
	var fd int
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends here
		done <- func() error {
			if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
				return err
			}
			link, err := net.InterfaceByName(rig.Interface)
			if err == nil {
				fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
			}
			if err != nil {
				return err
			}
			const ipv4 = unix.ETH_P_IP>>8 | unix.ETH_P_IP&0xff<<8
			return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: ipv4, Ifindex: link.Index})
		}()
	}()
	rig.Check(t, <-done)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

// An adapter checks the ICRC against the true IPv4 header, which no UDP socket shows.
func TestICRCFitsTheHeadersOnALink(t *testing.T) {
	left, right := rig.Network(t, 1500)
	run(t, left, "ip link set "+rig.Interface+" gso_max_segs 1") // or batches would cross whole
	a, b := startHostOn(t, left, left.IPv4), startHostOn(t, right, right.IPv4)
	q := a.pairWith(b, verbs.UC)
	from, to, socket := a.alloc(8<<10), b.alloc(8<<10), tap(t, right)
	randomize(from.Bytes())
	// A batch ends with its first short packet, and a write's first is longer than the rest.
	for _, ids := range [][]uint16{{0}, {0}, {0, 1, 0, 1, 2, 3, 4, 5}, {0}, {0, 1, 0}} {
		a.write(q, from.SGE(0, len(ids)*1024-5), to.Remote().At(0))
		for i, id := range ids {
			d := make([]byte, 1<<16)
			rig.Eventually(t, "a packet", func() bool {
				n, _ := unix.Read(socket, d[:cap(d)])
				d = d[:max(n, 0)]
				return n > 0
			})
			e := wire.Envelope{Source: left.IPv4, Destination: right.IPv4, SourcePort: binary.BigEndian.Uint16(d[20:]), ID: id, TTL: udp.Hops}
			packet := bytes.Clone(d[28:])
			new(wire.ICRC).Seal(&e, packet)
			want := e.Append(nil, packet)
			if copy(want[26:28], d[26:]); !bytes.Equal(d, want) || !udp.IsDaemon(e.SourcePort) { // all but the UDP checksum
				t.Fatalf("packet %d of %d:\n got %x\nwant %x", i, len(ids), d, want)
			}
		}
		a.wait()
	}
}

// refuseBatches has the kernel refuse segmentation offload to this process's sockets at an
// address. It does so for a socket that sends no checksums, as older kernels do for such a device.
func refuseBatches(t *testing.T, at netip.Addr) {
	for _, entry := range must(os.ReadDir("/proc/self/fd"))(t) {
		fd := must(strconv.Atoi(entry.Name()))(t)
		name, _ := unix.Getsockname(fd)
		if name, is4 := name.(*unix.SockaddrInet4); is4 && name.Addr == at.As4() {
			rig.Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
		}
	}
}

func TestPacketsGoSinglyWhereTheKernelRefusesBatches(t *testing.T) {
	const packets = 20
	fabric := verbstest.NewRoCE(t, nil)
	p, e := newPeer(t, fabric.Addr(), asAdapter), fabric.End(&verbstest.PairConfig{Type: verbs.UC})
	rig.Check(t, e.QP.Connect(p.endpoint(), nil))
	randomize(e.MR.Bytes())
	// highestID sends a message, and returns the highest identification that an ICRC was made for.
	highestID := func() (id uint16) {
		must(e.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend, SGList: []verbs.SGE{e.MR.SGE(0, packets*256)}}))(t)
		for i := range packets {
			a := p.next()
			if id = max(id, a.ID); !bytes.Equal(a.payload, e.MR.Bytes()[i*256:][:256]) {
				t.Fatalf("packet %d is %+v", i, a)
			}
		}
		return id
	}
	if highestID() == 0 {
		rig.Lacking(t, "no batch was sent; this kernel may take none on loopback")
	}
	refuseBatches(t, fabric.Addr())
	if during, after := highestID(), highestID(); during != 0 || after != 0 {
		t.Errorf("packets that went singly are sealed for IDs up to %d, and later up to %d", during, after)
	}
	p.wantSilence()
}

func TestSlowLinkLosesNoUnreliableData(t *testing.T) {
	const size = 12 << 20 // more than a socket's buffer
	for name, queue := range map[string]string{"the socket fills first": "32mb", "the link's queue fills first": "300kb"} {
		t.Run(name, func(t *testing.T) {
			left, right := rig.Network(t, 9000)
			a, b := startHostOn(t, left, left.IPv4), startHostOn(t, right, right.IPv4)
			run(t, left, fmt.Sprintf("tc qdisc add dev %s root tbf rate 200mbit burst 128kb limit %s", rig.Interface, queue))
			q := a.pairWith(b, verbs.UC)
			reliable := a.pairWith(b, verbs.RC)
			from, to := a.alloc(size), b.alloc(size)
			randomize(from.Bytes())
			// The link keeps order, so each of these waits for all before it. The first lets ARP finish.
			flush := func() {
				a.write(reliable, from.SGE(0, 0), ib.RemoteAddr{})
				a.wait()
			}
			flush()
			a.write(q, from.SGE(0, size), to.Remote().At(0))
			a.wait()
			flush()
			if failed := a.Counts().Drops["send_failed"]; failed > 0 {
				t.Fatalf("the sender dropped %d packets", failed)
			}
			if b.Counts().Drops["socket_overflow"] > 0 {
				rig.Lacking(t, "the receiver got too little of a core to keep up")
			}
			rig.Eventually(t, "the data", func() bool { return b.Counts().BytesReceived >= size })
			if !bytes.Equal(from.Bytes(), to.Bytes()) {
				t.Error("the data differ")
			}
		})
	}
}

func TestLinkThatTakesNothingHoldsNobodyForGood(t *testing.T) {
	left, right := rig.Network(t, 9000)
	a, b := startHostOn(t, left, left.IPv4), startHostOn(t, right, right.IPv4)
	q := a.pairWith(b, verbs.UC)
	reliable := a.pairWith(b, verbs.RC)
	from, to := a.alloc(1<<20), b.alloc(1<<20)
	a.write(reliable, from.SGE(0, 0), ib.RemoteAddr{}) // so that nothing waits for ARP
	a.wait()
	run(t, left, "tc qdisc add dev "+rig.Interface+" root pfifo limit 0")
	a.write(q, from.SGE(0, 1<<20), to.Remote().At(0))
	a.wait()
	rig.Eventually(t, "the drops to be counted", func() bool { return a.Counts().Drops["send_failed"] == 1<<20/4096 })
	run(t, left, "tc qdisc delete dev "+rig.Interface+" root")
	a.write(reliable, from.SGE(0, 1<<20), to.Remote().At(0))
	a.wait()
}
