//go:build linux

package observe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// recorder is "hcactl capture -w -".
type recorder struct {
	*rig.Process
	file bytes.Buffer
}

func captureCommand(d *rig.Daemon, args ...string) *exec.Cmd {
	return d.Client("cmd/hcactl", append([]string{"capture"}, args...)...)
}

func record(t *testing.T, cmd *exec.Cmd) *recorder {
	r := new(recorder)
	if cmd.Stdout == nil {
		cmd.Stdout = &r.file
	}
	r.Process = rig.Start(t, cmd)
	r.AwaitOutput("capturing")
	return r
}

func interrupt(t *testing.T, p *rig.Process) {
	t.Helper()
	check(p.Process.Signal(os.Interrupt))
	want(t, "the status of "+p.String(), p.AwaitExit(), 0)
}

func (r *recorder) stop(t *testing.T) []byte {
	t.Helper()
	interrupt(t, r.Process)
	return r.file.Bytes()
}

type packet struct {
	wire.Header
	payload []byte
}

// packetsIn checks each packet's ICRC, against the very IP header that the file has for it.
func packetsIn(t *testing.T, file []byte) (packets []packet) {
	t.Helper()
	for r := must(pcapgo.NewReader(bytes.NewReader(file))); ; {
		data, _, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return packets
		}
		rig.Check(t, err)
		decoded := gopacket.NewPacket(data, r.LinkType(), gopacket.NoCopy)
		source, destination := decoded.NetworkLayer().NetworkFlow().Endpoints()
		datagram := decoded.TransportLayer().(*layers.UDP)
		e := wire.Envelope{SourcePort: uint16(datagram.SrcPort)}
		e.Source, _ = netip.AddrFromSlice(source.Raw())
		e.Destination, _ = netip.AddrFromSlice(destination.Raw())
		if ip, ok := decoded.NetworkLayer().(*layers.IPv4); ok {
			e.ID = ip.Id
		}
		sealed := slices.Clone(datagram.Payload)
		if new(wire.ICRC).Seal(&e, sealed); !bytes.Equal(sealed, datagram.Payload) {
			t.Errorf("packet %d has a wrong ICRC", len(packets)+1)
		}
		var p packet
		p.payload = must(p.Parse(sealed[:len(sealed)-wire.ICRCSize]))
		packets = append(packets, p)
	}
}

// wantDecoded checks that tshark finds no fault, and that its summaries hold some words in order.
func wantDecoded(t *testing.T, file []byte, words ...string) {
	t.Helper()
	rig.NeedTools(t, "tshark")
	cmd := exec.Command("tshark", "-n", "-r", "-", "-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE",
		"-T", "fields", "-e", "_ws.expert.message", "-e", "frame.protocols", "-e", "_ws.col.Info")
	cmd.Stdin = bytes.NewReader(file)
	all := string(must(cmd.Output()))
	for line := range strings.Lines(all) {
		if !strings.HasPrefix(line, "\t") || !strings.Contains(line, ":udp:infiniband") {
			t.Errorf("tshark says %s", line)
		}
	}
	rest := all
	for _, word := range words {
		var found bool
		if _, rest, found = strings.Cut(rest, word); !found {
			t.Fatalf("tshark does not show %q in its place:\n%s", word, all)
		}
	}
}

// exercise uses every kind of packet, and returns what tshark should say of them.
func exercise(t *testing.T, a, b *end, here, there *rig.Daemon) []string {
	for i := range 10000 {
		a.mr.Bytes()[i] = 'a' + byte(i%23)
	}
	a.do(a.request(verbs.OpRDMAWrite, 10000, b))
	a.do(a.request(verbs.OpRDMARead, 10000, b))
	b.expect()
	a.do(a.request(verbs.OpSendWithImm, 5001, b))
	a.do(a.request(verbs.OpFetchAdd, 8, b))

	sender, receiver := openEnd(t, here, verbs.UD), openEnd(t, there, verbs.UD)
	receiver.expect()
	sender.sendTo(receiver.qp.Endpoint(), "to one")
	receiver.wantDatagram(t, "to one")

	listener := must(rdmacm.Listen(t.Context(), ":7471", &rdmacm.Config{Device: b.device}))
	defer listener.Close()
	client := must(rdmacm.Resolve(t.Context(), netip.AddrPortFrom(netip.MustParseAddr(there.Counts().Address), 7471).String(), &rdmacm.Config{Device: a.device}))
	defer client.Close()
	must(client.CreateQP(a.pd, verbs.QPInitAttr{Type: verbs.RC, SendCQ: a.cq, RecvCQ: a.cq}))
	connected := make(chan error, 1)
	go func() { connected <- client.Connect(t.Context(), nil) }()
	server := must(listener.GetRequest(t.Context()))
	defer server.Close()
	must(server.CreateQP(b.pd, verbs.QPInitAttr{Type: verbs.RC, SendCQ: b.cq, RecvCQ: b.cq}))
	rig.Check(t, errors.Join(server.Accept(t.Context(), nil), <-connected))
	go func() { connected <- client.Disconnect(t.Context()) }()
	<-server.Done()
	rig.Check(t, errors.Join(server.Disconnect(t.Context()), <-connected))
	return []string{
		"RDMA Write First", "RDMA Write Middle", "RDMA Write Last", "Acknowledge",
		"RDMA Read Request", "Read Response First", "Read Response Middle", "Read Response Last",
		"Send First", "Send Last Immediate", "Fetch Add", "Atomic Acknowledge", "UD Send Only",
		"ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest", "DisconnectReply",
	}
}

// wantWritten checks that the first write's packets hold its data.
func wantWritten(t *testing.T, file []byte, to *end) {
	t.Helper()
	var data []byte
	var next verbs.PSN
	for _, p := range packetsIn(t, file) {
		if p.Opcode.Shape().Kind == wire.Write && (data == nil || p.PSN == next) {
			data, next = append(data, p.payload...), p.PSN.Add(1)
			want(t, "the destination", p.DestQPN, to.qp.Num())
		}
	}
	if len(data) != 10000 || !bytes.Equal(data[8:], to.mr.Bytes()[8:10000]) { // the atomic has changed the first word
		t.Errorf("the packets hold %d B, which are not those written", len(data))
	}
}

func TestCaptureOfLocalTraffic(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	a, b := openPair(t, d, d)
	awaitDirectLane := func() {
		before := d.Counts().DirectRequests
		rig.Eventually(t, "the direct lane", func() bool {
			a.write(b, "unseen")
			return d.Counts().DirectRequests > before
		})
	}
	awaitDirectLane()
	path := filepath.Join(t.TempDir(), "run.pcap")
	check(os.WriteFile(path, make([]byte, 1<<20), 0o644))
	r := record(t, captureCommand(d, "-w", path))
	words := exercise(t, a, b, d, d)
	member := openEnd(t, d, verbs.UD)
	member.join(member.group())
	member.sendTo(member.group(), "to all")
	r.stop(t)

	file := must(os.ReadFile(path))
	wantWritten(t, file, b)
	want(t, "the file's mode", must(os.Stat(path)).Mode(), 0o600)
	want(t, "its report", r.Written(), fmt.Sprintf("capturing\n%d packets captured\n", len(packetsIn(t, file))))
	awaitDirectLane()
	wantDecoded(t, file, append(words, "QP=0xffffff")...)
}

func TestCaptureOfRoCE(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, near, far rig.Machine, from, to netip.Addr) {
		path := filepath.Join(t.TempDir(), "daemon.pcap")
		here := rig.StartDaemon(t, near, "--listen", from.String())
		there := rig.StartDaemon(t, far, "--listen", to.String(), "--workers=2", "--capture", path)
		r := record(t, captureCommand(here, "-w", "-"))
		a, b := openPair(t, here, there)
		words := exercise(t, a, b, here, there)
		files := [][]byte{r.stop(t), nil}
		interrupt(t, there.Process)
		files[1] = must(os.ReadFile(path))
		for _, file := range files {
			wantWritten(t, file, b)
			wantDecoded(t, file, words...)
		}
	}
	t.Run("IPv4", func(t *testing.T) { run(t, rig.Machine{}, rig.Machine{}, udp.RandomLoopback(), udp.RandomLoopback()) })
	t.Run("IPv6", func(t *testing.T) {
		near, far := rig.Network(t, 9000)
		run(t, near, far, near.IPv6, far.IPv6)
	})
}

func TestCaptureShowsPacketsForNoQP(t *testing.T) {
	eitherWay(t, func(t *testing.T, _ bool, start func(...string) *rig.Daemon) {
		address := udp.RandomLoopback()
		d := start("--listen", address.String())
		r, p := record(t, captureCommand(d, "-w", "-", "-c", "2")), newAdapter(t, udp.RandomLoopback(), address)
		p.send(p.datagram(0x123456, "astray"))
		p.send(p.packet(wire.Header{Opcode: wire.OpcodeCongestion, DestQPN: 0x123456}, "sixteen reserved"))
		want(t, "the status", r.AwaitExit(), 0)
		packets := packetsIn(t, r.file.Bytes())
		want(t, "the first packet", string(packets[0].payload), "astray")
		want(t, "the second", packets[1].Opcode, wire.OpcodeCongestion)
		rig.Eventually(t, "the kernel to drop such packets again", func() bool {
			p.send(p.datagram(0x123456, "astray"))
			counts := d.Counts()
			return counts.Steered == nil || counts.KernelDrops["unknown_qp"] > 0
		})
	})
}
