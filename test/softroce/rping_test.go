//go:build linux

package softroce

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

// In each round of rping the client advertises a text, which the server reads, and then a
// buffer, which the server writes the text to. The server follows each step with a message.
const (
	rounds   = 5
	textSize = 10000

	// Offsets in the region.
	inbox, outbox, source, sink = 0, 64, 1 << 16, 2 << 16
)

// advertisement is rping's only message, in network order. From the server, its contents mean nothing.
type advertisement struct {
	Addr   uint64
	RKey   verbs.RKey
	Length uint32
}

const advertisementSize = 16

// text returns what rping sends in a round: a heading, a cycle through the characters from A to z, and a zero.
func text(round int) []byte {
	b := fmt.Appendf(nil, "rdma-ping-%d: ", round)
	for i := round; len(b) < textSize-1; i++ {
		b = append(b, byte('A'+i%('z'-'A'+1)))
	}
	return append(b, 0)
}

func (l *link) startRping(t *testing.T, role string, server netip.AddrPort) *program {
	return l.system.start(t, "rping", role, "-a", server.Addr().String(), "-p", strconv.Itoa(int(server.Port())),
		"-V", "-v", "-C", strconv.Itoa(rounds), "-S", strconv.Itoa(textSize))
}

func wantTexts(t *testing.T, rping *program) {
	t.Helper()
	output := succeed(t, rping)
	for round := range rounds {
		wantWords(t, output, "ping data: "+string(text(round)[:textSize-1])+"\n")
	}
}

func (l *link) listen(t *testing.T, at netip.AddrPort, space rdmacm.PortSpace) *rdmacm.Listener {
	listener, err := rdmacm.Listen(patiently(t), at.String(), &rdmacm.Config{Device: l.device, PortSpace: space})
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// adopt gives an identifier an end, and closes it when the test ends.
func adopt(t *testing.T, id *rdmacm.ID) *ownEnd {
	t.Cleanup(func() { _ = id.Close() })
	return newOwnEnd(t, id.Device(), 0, id.CreateQP)
}

func (l *link) resolve(t *testing.T, server netip.AddrPort, space rdmacm.PortSpace) (*rdmacm.ID, *ownEnd) {
	id, err := rdmacm.Resolve(patiently(t), server.String(), &rdmacm.Config{Device: l.device, PortSpace: space})
	rig.Check(t, err)
	return id, adopt(t, id)
}

// dial connects to a program in the guest, which does not say when it has begun to listen.
func (l *link) dial(t *testing.T, server netip.AddrPort, space rdmacm.PortSpace) (*rdmacm.ID, *ownEnd) {
	l.system.run(t, "sh", "-c", fmt.Sprintf(`until rdma resource show cm_id | grep -q 'LISTEN.*:%d\b'; do :; done`, server.Port()))
	id, e := l.resolve(t, server, space)
	rig.Check(t, id.Connect(patiently(t), nil))
	return id, e
}

func (e *ownEnd) advertise(a advertisement) {
	_, err := binary.Encode(e.mr.Bytes()[outbox:], binary.BigEndian, a)
	rig.Check(e.t, err)
	e.post(request{op: verbs.OpSend, offset: outbox, length: advertisementSize})
}

// awaitAll waits for some completions in any order, which is how two work queues give them.
func (e *ownEnd) awaitAll(ops ...verbs.WCOpcode) {
	e.t.Helper()
	wanted := map[verbs.WCOpcode]int{}
	for _, op := range ops {
		wanted[op]++
	}
	for range ops {
		wc := e.await()
		rig.Check(e.t, wc.Err())
		if wanted[wc.Opcode]--; wanted[wc.Opcode] < 0 {
			e.t.Fatalf("got a completion for %v, want those for %v", wc.Opcode, ops)
		}
	}
}

func testRpingClient(t *testing.T, l *link) {
	listener := l.listen(t, netip.AddrPortFrom(l.host, 0), rdmacm.TCP)
	rping := l.startRping(t, "-c", listener.Addr())
	id, err := listener.GetRequest(patiently(t))
	rig.Check(t, err)
	if id.RemoteAddr().Addr() != l.guest {
		t.Errorf("the request is from %v", id.RemoteAddr())
	}
	e := adopt(t, id)
	e.receive(inbox, advertisementSize)
	rig.Check(t, id.Accept(patiently(t), nil))

	e.awaitAll(verbs.WCRecv)
	serve := func(op verbs.Opcode, completion verbs.WCOpcode) {
		var a advertisement
		_, err := binary.Decode(e.load(inbox, advertisementSize), binary.BigEndian, &a)
		rig.Check(t, err)
		e.receive(inbox, advertisementSize)
		e.post(request{op: op, offset: source, length: int(a.Length), remote: verbs.RemoteAddr{Addr: a.Addr, RKey: a.RKey}})
		e.awaitAll(completion)
		e.advertise(advertisement{})
	}
	for round := range rounds {
		serve(verbs.OpRDMARead, verbs.WCRDMARead)
		wantMemory(t, e, source, text(round))
		e.awaitAll(verbs.WCSend, verbs.WCRecv)
		if serve(verbs.OpRDMAWrite, verbs.WCRDMAWrite); round < rounds-1 {
			e.awaitAll(verbs.WCSend, verbs.WCRecv)
		}
	}

	rig.Eventually(t, "rping to disconnect", func() bool { return id.Err() != nil })
	if !errors.Is(id.Err(), rdmacm.ErrDisconnected) {
		t.Errorf("the connection ended with: %v", id.Err())
	}
	rig.Check(t, id.Disconnect(patiently(t)))
	wantTexts(t, rping)
}

func testRpingServer(t *testing.T, l *link) {
	server := netip.AddrPortFrom(l.guest, 7471)
	rping := l.startRping(t, "-s", server)
	id, e := l.dial(t, server, rdmacm.TCP)
	for round := range rounds {
		e.store(source, text(round))
		e.store(sink, bytes.Repeat([]byte{0xff}, textSize))
		for _, offset := range []uint64{source, sink} {
			e.receive(inbox, advertisementSize)
			e.advertise(advertisement{e.mr.Addr() + offset, e.mr.RKey(), textSize})
			e.awaitAll(verbs.WCSend, verbs.WCRecv)
		}
		wantMemory(t, e, sink, text(round))
	}
	rig.Check(t, id.Disconnect(patiently(t)))
	wantTexts(t, rping)
}

const unusedPort = 9

func testNoListenerHere(t *testing.T, l *link) {
	rping := l.startRping(t, "-c", netip.AddrPortFrom(l.host, unusedPort))
	if rping.AwaitExit() == 0 {
		t.Error("rping succeeded")
	}
	wantWords(t, rping.Written(), "RDMA_CM_EVENT_REJECTED, error 8\n")
}

func testNoListenerThere(t *testing.T, l *link) {
	id, _ := l.resolve(t, netip.AddrPortFrom(l.guest, unusedPort), rdmacm.TCP)
	err := id.Connect(patiently(t), nil)
	if rejection, rejected := errors.AsType[*rdmacm.RejectError](err); !rejected || rejection.Reason != 8 {
		t.Errorf("got %v, want a rejection with reason 8", err)
	}
}
