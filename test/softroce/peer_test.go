//go:build linux

package softroce

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// peer is the connection to testdata/peer.c in the guest, which describes the commands.
type peer struct {
	conn    net.Conn
	answers *bufio.Reader
}

func startPeer(t *testing.T, g *guest, host netip.Addr) *peer {
	listener := g.listen(t, host)
	defer listener.Close()
	g.start(t, g.peer, host.String(), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	rig.Check(t, listener.SetDeadline(time.Now().Add(rig.Patience)))
	conn, err := listener.Accept()
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &peer{conn, bufio.NewReader(conn)}
}

// guestEnd is an end on Soft-RoCE. The peer has one at a time.
type guestEnd struct {
	*peer
	t    *testing.T
	self identity
}

func (p *peer) newEnd(t *testing.T, kind verbs.QPType, address netip.Addr) *guestEnd {
	e := &guestEnd{peer: p, t: t}
	n := e.call("create", uint64(kind))
	e.self = identity{
		verbs.Endpoint{GID: address.As16(), QPN: verbs.QPN(n[0]), PSN: firstPSN, MTU: verbs.MTU4096},
		verbs.RemoteRegion{Addr: n[1], RKey: verbs.RKey(n[2]), Length: memorySize},
	}
	return e
}

func (e *guestEnd) command(word string, numbers ...uint64) {
	rig.Check(e.t, e.conn.SetDeadline(time.Now().Add(rig.Patience)))
	_, err := fmt.Fprintln(e.conn, word, strings.Trim(fmt.Sprint(numbers), "[]"))
	rig.Check(e.t, err)
}

func (e *guestEnd) answer() (numbers []uint64) {
	line, err := e.answers.ReadString('\n')
	rig.Check(e.t, err)
	for field := range strings.FieldsSeq(line) {
		n, err := strconv.ParseUint(field, 10, 64)
		rig.Check(e.t, err)
		numbers = append(numbers, n)
	}
	return numbers
}

func (e *guestEnd) call(word string, numbers ...uint64) []uint64 {
	e.command(word, numbers...)
	return e.answer()
}

func (e *guestEnd) identity() identity { return e.self }

func (e *guestEnd) ready(peer identity, cfg *verbs.ConnectConfig) {
	e.call("ready", uint64(peer.QPN), uint64(peer.PSN), firstPSN, uint64(cfg.PathMTU), qkey,
		uint64(cfg.Timeout), uint64(cfg.RNRRetry), uint64(cfg.MinRNRTimer), uint64(cfg.MaxRdAtomic))
}

func (e *guestEnd) store(offset int, data []byte) {
	e.command("store", uint64(offset), uint64(len(data)))
	_, err := e.conn.Write(data)
	rig.Check(e.t, err)
	e.answer()
}

func (e *guestEnd) load(offset, length int) []byte {
	e.command("load", uint64(offset), uint64(length))
	data := make([]byte, length)
	_, err := io.ReadFull(e.answers, data)
	rig.Check(e.t, err)
	e.answer()
	return data
}

func (e *guestEnd) receive(offset, length int) { e.call("receive", uint64(offset), uint64(length)) }

func (e *guestEnd) post(r request) {
	opcode := r.op - verbs.OpRDMAWrite // C counts from 0
	e.call("post", uint64(opcode), uint64(r.offset), uint64(r.length), r.remote.Addr, uint64(r.remote.RKey), uint64(r.imm), r.operand, r.swap)
}

func (e *guestEnd) await() verbs.WC {
	e.t.Helper()
	var n []uint64
	rig.Eventually(e.t, "a completion in the guest", func() bool {
		n = e.call("poll")
		return n != nil
	})
	return verbs.WC{
		Status: verbs.Status(n[0]), Opcode: verbs.WCOpcode(n[1]), Flags: verbs.WCFlags(n[2]),
		ByteLen: int(n[3]), Imm: uint32(n[4]), SrcQPN: verbs.QPN(n[5]),
	}
}
