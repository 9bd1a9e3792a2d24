//go:build linux

package roce

import (
	"encoding/binary"
	"net/netip"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/verbs"
)

func TestQueuePairMovesToAPortOfTheOtherIPVersion(t *testing.T) {
	m, _ := rig.Network(t, 1500)
	d := rig.StartDaemon(t, m, "--ports", "2", "--listen", "::1,127.0.0.2")
	device := must(verbs.Open(t.Context(), "", d.Config()))(t)
	defer device.Close()
	cq := must(device.CreateCQ(verbs.CQInitAttr{CQE: 4}))(t)
	q := must(must(device.AllocPD())(t).CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))(t)
	cfg := verbs.DefaultConnectConfig()
	cfg.Timeout = 8
	rig.Check(t, q.Connect(verbs.Endpoint{GID: netip.MustParseAddr("2001:db8::2").As16(), QPN: peerQPN, MTU: ib.MTU256}, cfg))
	rig.Check(t, q.Modify(verbs.QPAttr{State: verbs.StateSQD}, verbs.AttrState))
	rig.Check(t, q.Modify(verbs.QPAttr{State: verbs.StateSQD, Port: 2}, verbs.AttrState|verbs.AttrPort))
	rig.Check(t, q.Modify(verbs.QPAttr{State: verbs.StateRTS}, verbs.AttrState))

	must(q.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled}))(t)
	var wc [1]verbs.WC
	if must(cq.Wait(t.Context(), wc[:]))(t); wc[0].Status != verbs.StatusRetryExcErr {
		t.Fatalf("the send ended with %v", wc[0].Status)
	}
	wantWords(t, q.Explain().Error(), "both must be IPv4 addresses or both IPv6")
}

// bareClient speaks the control protocol on a socket that the test can misuse.
type bareClient struct {
	t *testing.T
	sys.FD
}

func (h *host) bareClient() bareClient {
	c := bareClient{h.t, must(sys.Dial(h.Socket))(h.t)}
	h.t.Cleanup(c.Close)
	c.call(ctl.OpHello, ctl.Hello{Version: ctl.Version})
	return c
}

func (c bareClient) ask(op ctl.Op, request any) {
	rig.Check(c.t, c.Send(ctl.Encode(ctl.Header{ID: 1, Code: uint32(op)}, request), nil))
}

func (c bareClient) call(op ctl.Op, request any, results ...any) {
	c.t.Helper()
	c.ask(op, request)
	c.Readable(true)
	message, _, err := c.Receive(make([]byte, ctl.MaxMessage), false)
	rig.Check(c.t, err)
	var header ctl.Header
	body := must(ctl.Decode(message, &header))(c.t)
	if header.Code != 0 {
		c.t.Fatalf("request %d failed: %s", op, body)
	}
	for _, result := range results {
		body = must(ctl.Decode(body, result))(c.t)
	}
}

// connect returns an RC queue pair in RTR.
func (c bareClient) connect(p *peer) ib.QPN {
	var pd ctl.Handle
	var cq ring.CQLayout
	var q ctl.QP
	c.call(ctl.OpOpen, ctl.Open{})
	c.call(ctl.OpAllocPD, struct{}{}, &pd)
	c.call(ctl.OpCreateCQ, ctl.CreateCQ{Depth: 4}, &cq)
	c.call(ctl.OpCreateQP, ctl.CreateQP{Type: ib.RC, PD: pd.Handle, SendCQ: cq.Handle, RecvCQ: cq.Handle, SendDepth: 1}, &q)
	attr := ctl.QPAttr{
		State: ib.StateInit, Port: 1, AccessFlags: ib.AccessRemoteWrite, DestQPN: peerQPN, RQPSN: peerPSN, PathMTU: ib.MTU256,
		AV: ctl.PackAV(ib.AHAttr{Port: 1, IsGlobal: true, GRH: ib.GlobalRoute{DGID: p.address.As16(), HopLimit: 1}}),
	}
	c.call(ctl.OpModifyQP, ctl.ModifyQP{Num: q.Num, Attr: attr, Mask: ib.AttrState | ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccessFlags})
	attr.State = ib.StateRTR
	c.call(ctl.OpModifyQP, ctl.ModifyQP{Num: q.Num, Attr: attr, Mask: ib.AttrState | ib.AttrAV | ib.AttrPathMTU | ib.AttrDestQPN |
		ib.AttrRQPSN | ib.AttrMaxDestRdAtomic | ib.AttrMinRNRTimer})
	return q.Num
}

// ping returns the echo that would answer it.
func (c bareClient) ping(p *peer) []byte {
	c.ask(ctl.OpPing, ctl.Ping{Device: ctl.AnyDevice, Peer: ctl.PackAddr(netip.AddrPortFrom(p.address, 0)), Timeout: time.Minute})
	probe := p.next()
	probe.Opcode = wire.OpcodeEcho
	return p.seal(probe.Header.Append(nil, probe.payload))
}

// sendTogether makes two packets arrive in one batch. The second must not be longer.
func (p *peer) sendTogether(first, second []byte) {
	control := make([]byte, unix.CmsgSpace(2))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
	header.Level, header.Type = unix.SOL_UDP, unix.UDP_SEGMENT
	header.SetLen(unix.CmsgLen(2))
	binary.NativeEndian.PutUint16(control[unix.CmsgLen(0):], uint16(len(first)))
	_, _, err := p.out.WriteMsgUDPAddrPort(append(first, second...), control, netip.AddrPortFrom(p.target, wire.UDPPort))
	rig.Check(p.t, err)
}

// The reply to the ping fails, so the client's memory is unmapped while its queue pair still owes an answer.
func TestClientIsFoundDeadWithinABatch(t *testing.T) {
	h := startHost(t)
	p, c := newPeer(t, h.address, asDaemon), h.bareClient()
	write := wire.Header{Opcode: writeOnly, PKey: 0xffff, DestQPN: c.connect(p), PSN: peerPSN, AckReq: true}
	echo := c.ping(p)
	rig.Check(t, unix.Shutdown(int(c.FD), unix.SHUT_RD))
	p.sendTogether(p.seal(write.Append(nil, nil)), echo)
	p.wantSilence()
	if got := h.Counts().PacketsReceived; got != 1 {
		t.Errorf("the queue pair took %d packets, want the write", got)
	}
}

// Otherwise a client could pile up pings without bound, by connecting again and again.
func TestPingsEndWithTheirClient(t *testing.T) {
	h := startHost(t)
	p, c := newPeer(t, h.address, asDaemon), h.bareClient()
	echo := c.ping(p)
	c.Shutdown()
	before := h.Counts().Drops["stray_cm"] // by now the daemon has seen that
	p.sendBytes(echo)
	p.wantSilence()
	if got := h.Counts().Drops["stray_cm"] - before; got != 1 {
		t.Errorf("%d echoes found no ping, want 1", got)
	}
}
