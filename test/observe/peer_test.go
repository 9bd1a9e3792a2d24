//go:build linux

package observe

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

// peer is a plain UDP socket on loopback, which stands for an adapter.
type peer struct {
	socket *net.UDPConn
	wire.Envelope
}

func newPeer(t *testing.T, from netip.AddrPort, to netip.Addr) *peer {
	socket := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(from)))
	t.Cleanup(func() { _ = socket.Close() })
	port := socket.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	return &peer{socket, wire.Envelope{Source: from.Addr(), Destination: to, SourcePort: port}}
}

// adapterPort is neither a daemon's nor one that the kernel hands out.
const adapterPort = 0xfc00

func newAdapter(t *testing.T, from, to netip.Addr) *peer {
	return newPeer(t, netip.AddrPortFrom(from, adapterPort), to)
}

func (p *peer) packet(h wire.Header, payload string) []byte {
	packet := append(h.Append(nil, []byte(payload)), make([]byte, wire.ICRCSize)...)
	new(wire.ICRC).Seal(&p.Envelope, packet)
	return packet
}

func (p *peer) datagram(to verbs.QPN, text string) []byte {
	opcode := wire.Shape{Transport: wire.UD, Kind: wire.Send, First: true, Last: true}.Opcode()
	return p.packet(wire.Header{Opcode: opcode, PKey: 0xffff, DestQPN: to, SrcQPN: 2, QKey: qkey}, text)
}

// send sends a packet, or several as a batch, which loopback delivers whole.
func (p *peer) send(packets ...[]byte) {
	var control []byte
	if len(packets) > 1 {
		control = make([]byte, unix.CmsgSpace(2))
		h := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		h.Level, h.Type = unix.SOL_UDP, unix.UDP_SEGMENT
		h.SetLen(unix.CmsgLen(2))
		binary.NativeEndian.PutUint16(control[unix.CmsgLen(0):], uint16(len(packets[0])))
	}
	_, _, err := p.socket.WriteMsgUDPAddrPort(slices.Concat(packets...), control, netip.AddrPortFrom(p.Destination, wire.UDPPort))
	check(err)
}
