//go:build linux

package rdmacm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

const streamChild, streamGreeting = "RDMACM_TEST_STREAM_TO", "softhca stream\x01"

// As a child, the test binary copies its input to a stream, closes that, and exits.
func init() {
	if addr := os.Getenv(streamChild); addr != "" {
		c, err := rdmacm.Dial(context.Background(), addr, nil)
		if err == nil {
			_, err = io.Copy(c, os.Stdin)
			err = errors.Join(err, c.Close())
		}
		if err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

func (s *streamSite) startChild(t *testing.T, data []byte) (*rig.Process, io.Closer) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(s.client.Environ(), streamChild+"="+s.addr())
	input, err := cmd.StdinPipe()
	rig.Check(t, err)
	child := rig.Start(t, cmd)
	_, err = input.Write(data)
	rig.Check(t, err)
	return child, input
}

func TestStreamLosesNothingWhenItsWriterClosesAndExits(t *testing.T) {
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		data := streamBytes(streamWindow)
		child, input := s.startChild(t, data)
		rig.Check(t, input.Close())
		if status := child.AwaitExit(); status != 0 {
			t.Fatalf("status %d", status)
		}
		wantStream(t, s.accept(t), data, nil)
	})
}

func TestStreamOfAKilledWriterEndsInAnError(t *testing.T) {
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		child, _ := s.startChild(t, []byte("ab"))
		c := s.accept(t)
		_, err := c.Read(make([]byte, 1))
		rig.Check(t, errors.Join(err, child.Process.Kill()))
		wantStream(t, c, []byte("b"), syscall.ECONNRESET)
		wantLeftOpen(t, s.client)
	})
}

func TestStreamNoticesAMachineThatHasGone(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a probe and its retries")
	}
	t.Parallel()
	s := newStreamSite(t, "udp")
	idle, _, closing, _ := s.dial(t), s.accept(t), s.dial(t), s.accept(t)
	streamMishaps(t, s.server, ctl.Mishaps{Loss: 1})
	_, err := closing.Write([]byte("lost"))
	rig.Check(t, err)
	if err := closing.Close(); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("Close with data that has not arrived gave %v", err)
	}
	wantStream(t, idle, nil, syscall.ECONNRESET)
}

func TestStreamListenerServesPastSilentClients(t *testing.T) {
	t.Parallel()
	const silent, backlog = 140, 128
	s, deaf := newStreamSite(t, "udp"), verbstest.NewRoCE(t, nil)
	streamMishaps(t, deaf, ctl.Mishaps{Loss: 1})
	ctx, giveUp := context.WithCancel(t.Context())
	var dials sync.WaitGroup
	defer dials.Wait()
	defer giveUp()
	for range silent {
		dials.Go(func() { _, _ = rdmacm.Dial(ctx, s.addr(), streamConfig(deaf)) })
	}
	held := func() int {
		report, err := ctl.Inspect(ctx, s.server.Config().Socket)
		rig.Check(t, err)
		return len(report.QPs)
	}
	rig.Eventually(t, "a full backlog", func() bool { return held() >= backlog })
	if a, b := s.dial(t), s.accept(t); a.LocalAddr() != b.RemoteAddr() || held() > backlog+1 {
		t.Errorf("%v dialed and %v was accepted, with %d queue pairs held", a.LocalAddr(), b.RemoteAddr(), held())
	}
}

func TestStreamListenerCloseResetsOnlyItsBacklog(t *testing.T) {
	s := newStreamSite(t, "direct")
	a, b, waiting := s.dial(t), s.accept(t), s.dial(t)
	rig.Check(t, s.listener.Close())
	if _, err := s.listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept gave %v", err)
	}
	if _, err := rdmacm.Dial(t.Context(), s.addr(), streamConfig(s.client)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("Dial gave %v", err)
	}
	wantStream(t, waiting, nil, syscall.ECONNRESET)
	_, err := a.Write([]byte("still here"))
	rig.Check(t, errors.Join(err, a.Close()))
	wantStream(t, b, []byte("still here"), nil)
}

// bareStreamQP gives id a queue pair that knows nothing of streams, and a region.
func bareStreamQP(t *testing.T, id *rdmacm.ID) (*verbs.QP, *verbs.MR) {
	pd, err := id.Device().AllocPD()
	rig.Check(t, err)
	cq, err := id.Device().CreateCQ(verbs.CQInitAttr{CQE: 256})
	rig.Check(t, err)
	mr, err := pd.AllocMR(streamWindow, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	rig.Check(t, err)
	qp, err := id.CreateQP(pd, verbs.QPInitAttr{SendCQ: cq, RecvCQ: cq})
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, errors.Join(id.Close(), mr.Close(), cq.Close(), pd.Close())) })
	return qp, mr
}

func TestStreamListenerRejectsOthersWithAReason(t *testing.T) {
	s := newStreamSite(t, "udp")
	for greeting, reason := range map[string]string{"": "only one end is a stream", "softhca stream\x02": "versions 1 and 2", streamGreeting: "no buffer"} {
		id, err := rdmacm.Resolve(t.Context(), s.addr(), streamConfig(s.client))
		rig.Check(t, err)
		bareStreamQP(t, id)
		err = id.Connect(t.Context(), &rdmacm.ConnParam{PrivateData: []byte(greeting)})
		if rejection, ok := errors.AsType[*rdmacm.RejectError](err); !ok || !bytes.Contains(rejection.PrivateData, []byte(reason)) {
			t.Errorf("%q gave %#v; want the reason %q", greeting, err, reason)
		}
	}
}

func TestStreamDialSaysWhatIsWrong(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Memlock: 3 * streamWindow})
	if _, err := rdmacm.Dial(t.Context(), "127.0.0.1:1", &rdmacm.Config{PortSpace: rdmacm.UDP}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("in the UDP port space: %v", err)
	}
	anyPort := netip.AddrPortFrom(f.Addr(), 0).String()
	streams, err := rdmacm.ListenStream(t.Context(), anyPort, streamConfig(f))
	rig.Check(t, err)
	defer streams.Close()
	if _, err := rdmacm.Dial(t.Context(), streams.Addr().String(), streamConfig(f)); err == nil || !strings.Contains(err.Error(), "it says \"verbs: allocate region") {
		t.Errorf("with a listener that is out of memory: %v", err)
	}
	rig.Check(t, streams.Close())

	other, err := rdmacm.Listen(t.Context(), anyPort, streamConfig(f))
	rig.Check(t, err)
	defer other.Close()
	dialed := make(chan error)
	go func() {
		_, err := rdmacm.Dial(t.Context(), other.Addr().String(), streamConfig(f))
		dialed <- err
	}()
	id, err := other.GetRequest(t.Context())
	rig.Check(t, err)
	bareStreamQP(t, id)
	rig.Check(t, id.Accept(t.Context(), nil))
	if err := <-dialed; !errors.Is(err, syscall.EPROTO) {
		t.Errorf("with a listener that is no stream: %v", err)
	}
}

func TestStreamEndsWhenItsPeerBreaksTheRules(t *testing.T) {
	type message struct {
		opcode verbs.Opcode
		length int
		imm    uint32
	}
	const write = verbs.OpRDMAWriteWithImm
	s := newStreamSite(t, "udp")
	for name, c := range map[string]struct {
		messages []message
		good     int
	}{
		"a send":               {[]message{{write, 5, 0}, {verbs.OpSend, 0, 0}}, 5},
		"too many bytes":       {[]message{{write, streamWindow, 0}, {write, 1, 0}}, streamWindow},
		"an unknown stage":     {[]message{{write, 0, 3 << 30}}, 0},
		"unearned bytes":       {[]message{{write, 0, 1}}, 0},
		"unearned receives":    {[]message{{write, 0, 1 << 22}}, 0},
		"an end after a fault": {[]message{{write, 0, 1}, {write, 0, 1 << 30}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			id, err := rdmacm.Resolve(t.Context(), s.addr(), streamConfig(s.client))
			rig.Check(t, err)
			qp, mr := bareStreamQP(t, id)
			greeting, _ := mr.Remote().AppendBinary([]byte(streamGreeting))
			rig.Check(t, id.Connect(t.Context(), &rdmacm.ConnParam{PrivateData: greeting, RetryCount: 7}))
			var ring verbs.RemoteRegion
			rig.Check(t, ring.UnmarshalBinary(id.PeerParam().PrivateData[len(streamGreeting):]))
			for _, m := range c.messages {
				_, err := qp.PostSend(verbs.SendWR{Opcode: m.opcode, SGList: []verbs.SGE{mr.SGE(0, m.length)}, Remote: ring.At(0), Imm: m.imm})
				rig.Check(t, err)
			}
			<-id.Done()
			wantStream(t, s.accept(t), make([]byte, c.good), syscall.EPROTO)
		})
	}
}
