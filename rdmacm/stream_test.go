//go:build linux

package rdmacm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbstest"
)

const streamWindow = 256 << 10

// streamSite is a listener, and the fabric from which to reach it.
type streamSite struct {
	client, server *verbstest.Fabric
	listener       *rdmacm.StreamListener
}

func streamConfig(f *verbstest.Fabric) *rdmacm.Config {
	return &rdmacm.Config{Socket: f.Config().Socket}
}

func newStreamSite(t *testing.T, path string) *streamSite {
	t.Helper()
	s := new(streamSite)
	if path == "udp" {
		s.client, s.server = verbstest.NewRoCE(t, rig.HostConfig()), verbstest.NewRoCE(t, rig.HostConfig())
	} else {
		s.server = verbstest.New(t, &hca.Config{NoDirect: path == "daemon", Strict: rig.Strict()})
		s.client = s.server
	}
	var err error
	s.listener, err = rdmacm.ListenStream(t.Context(), netip.AddrPortFrom(s.server.Addr(), 0).String(), streamConfig(s.server))
	rig.Check(t, err)
	t.Cleanup(func() {
		rig.Check(t, s.listener.Close())
		if naks := s.client.Counters().RNRNAKs + s.server.Counters().RNRNAKs; naks > 0 {
			t.Errorf("%d messages found no receive", naks)
		}
	})
	return s
}

func onStreamPaths(t *testing.T, test func(*testing.T, *streamSite)) {
	for _, path := range []string{"direct", "daemon", "udp"} {
		t.Run(path, func(t *testing.T) { test(t, newStreamSite(t, path)) })
	}
}

func (s *streamSite) addr() string { return s.listener.Addr().String() }

func (s *streamSite) dial(t *testing.T) *rdmacm.Conn {
	t.Helper()
	c, err := rdmacm.Dial(t.Context(), s.addr(), streamConfig(s.client))
	rig.Check(t, err)
	return keepStream(t, c)
}

func (s *streamSite) accept(t *testing.T) *rdmacm.Conn {
	t.Helper()
	c, err := s.listener.Accept()
	rig.Check(t, err)
	return keepStream(t, c.(*rdmacm.Conn))
}

func keepStream(t *testing.T, c *rdmacm.Conn) *rdmacm.Conn {
	t.Cleanup(func() { _ = c.Close() })
	_ = c.SetDeadline(time.Now().Add(rig.Patience))
	return c
}

func streamMishaps(t *testing.T, at *verbstest.Fabric, m ctl.Mishaps) {
	t.Helper()
	rig.Check(t, ctl.SetLinkMishaps(t.Context(), at.Config().Socket, "", 1, m))
}

func streamBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func wantStream(t *testing.T, from io.Reader, want []byte, wantErr error) {
	t.Helper()
	if got, err := io.ReadAll(from); !errors.Is(err, wantErr) || !bytes.Equal(got, want) {
		t.Errorf("read %d B and then %v; want the %d B that were written, and %v", len(got), err, len(want), wantErr)
	}
}

func TestStreamIsANetConn(t *testing.T) {
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
			if a, err = rdmacm.Dial(t.Context(), s.addr(), streamConfig(s.client)); err == nil {
				b, err = s.listener.Accept()
			}
			return a, b, func() { _, _ = a.Close(), b.Close() }, err
		})
	})
}

func TestStreamCarriesHTTP(t *testing.T) {
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		var handlers sync.WaitGroup
		defer handlers.Wait()
		server := &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				_, _ = w.Write(body)
			}),
			ConnState: func(_ net.Conn, state http.ConnState) {
				handlers.Add(map[http.ConnState]int{http.StateNew: 1, http.StateClosed: -1}[state])
			},
		}
		handlers.Go(func() { _ = server.Serve(s.listener) })
		defer server.Close()
		transport := &http.Transport{MaxConnsPerHost: 2, DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			return rdmacm.Dial(ctx, addr, streamConfig(s.client))
		}}
		var clients sync.WaitGroup
		for _, size := range []int{0, 1, 5000, 3 * streamWindow, 7, 1 << 20} {
			clients.Go(func() {
				body := streamBytes(size)
				response, err := (&http.Client{Transport: transport}).Post("http://"+s.addr(), "", bytes.NewReader(body))
				if err != nil {
					t.Error(err)
					return
				}
				defer response.Body.Close()
				wantStream(t, response.Body, body, nil)
			})
		}
		clients.Wait()
		// The transport closes its connections in goroutines of its own.
		rig.Eventually(t, "the client's streams to close", func() bool {
			transport.CloseIdleConnections()
			report, err := ctl.Inspect(t.Context(), s.client.Config().Socket)
			rig.Check(t, err)
			return len(report.Clients) == 1 && report.Clients[0].PDs == 0
		})
	})
}

func TestStreamHoldsOneWindowOfAnyWrites(t *testing.T) {
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		a, b, data := s.dial(t), s.accept(t), streamBytes(streamWindow)
		for at := 0; at < len(data); at += 16 {
			_, err := a.Write(data[at:][:16])
			rig.Check(t, err)
		}
		rig.Check(t, a.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		if n, err := a.Write(data); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a write beyond the window gave %d, %v", n, err)
		}
		rig.Check(t, a.Close()) // with nothing read, and the deadline past
		wantStream(t, b, data, nil)
		if _, err := b.Write(data); !errors.Is(err, syscall.EPIPE) {
			t.Errorf("a write to a peer that has closed gave %v", err)
		}
		rig.Check(t, b.Close())
		if _, err := b.Read(data); !errors.Is(err, net.ErrClosed) || !errors.Is(b.Close(), net.ErrClosed) {
			t.Errorf("after Close, Read gave %v", err)
		}
	})
}

func TestStreamEchoesAfterCloseWriteOnABadLink(t *testing.T) {
	s := newStreamSite(t, "udp")
	streamMishaps(t, s.client, ctl.Mishaps{Seed: 1, Loss: 0.01, Duplicate: 0.02, Reorder: 0.02})
	streamMishaps(t, s.server, ctl.Mishaps{Seed: 2, Loss: 0.01, Duplicate: 0.02, Reorder: 0.02})
	a, b, data := s.dial(t), s.accept(t), streamBytes(2<<20+3)
	if a.RemoteAddr() != b.LocalAddr() || a.LocalAddr() != b.RemoteAddr() {
		t.Errorf("one end goes from %v to %v, and the other from %v to %v", a.LocalAddr(), a.RemoteAddr(), b.LocalAddr(), b.RemoteAddr())
	}
	var ends sync.WaitGroup
	defer ends.Wait()
	ends.Go(func() {
		_, err := io.Copy(b, b)
		if err = errors.Join(err, b.Close()); err != nil {
			t.Error(err)
		}
	})
	ends.Go(func() {
		_, err := a.Write(data)
		if err = errors.Join(err, a.CloseWrite()); err != nil {
			t.Error(err)
		}
		if _, err := a.Write(data); !errors.Is(err, syscall.EPIPE) {
			t.Errorf("after CloseWrite, Write gave %v", err)
		}
	})
	wantStream(t, a, data, nil)
}

func TestStreamKeepsConcurrentWritesWhole(t *testing.T) {
	const size, writers = streamWindow + 1, 4
	s := newStreamSite(t, "direct")
	a, b := s.dial(t), s.accept(t)
	for i := range byte(writers) {
		go func() { _, _ = a.Write(bytes.Repeat([]byte{i}, size)) }()
	}
	for got, i := make([]byte, size), 0; i < writers; i++ {
		if _, err := io.ReadFull(b, got); err != nil || bytes.Count(got, got[:1]) != size {
			t.Fatalf("write %d is mixed with another (%v)", i, err)
		}
	}
}

func TestStreamThatClosesInTurnLeavesNoErrorBehind(t *testing.T) {
	onStreamPaths(t, func(t *testing.T, s *streamSite) {
		for range 20 {
			a, b, closed := s.dial(t), s.accept(t), make(chan error)
			go func() { closed <- a.Close() }()
			wantStream(t, b, nil, nil)
			rig.Check(t, errors.Join(b.Close(), <-closed))
		}
		// Only a message that is repeated, on a slow machine, can find its queue pair gone.
		if a, b := s.client.Counters(), s.server.Counters(); a.Drops+b.Drops > 10 {
			t.Errorf("the fabrics count %+v and %+v", a, b)
		}
	})
}

func TestStreamOutlivesItsDeviceWithoutACrash(t *testing.T) {
	s := newStreamSite(t, "direct")
	device := s.client.Open("")
	a, err := rdmacm.Dial(t.Context(), s.addr(), &rdmacm.Config{Device: device})
	rig.Check(t, err)
	b := s.accept(t)
	rig.Check(t, device.Close())
	if _, err := keepStream(t, a).Write([]byte{1}); err == nil || !strings.Contains(err.Error(), "device is closed") {
		t.Errorf("Write gave %v", err)
	}
	wantStream(t, b, nil, syscall.ECONNRESET)
	wantLeftOpen(t, s.client)
}

// wantLeftOpen follows the end of a device under a stream, which strict mode reports.
func wantLeftOpen(t *testing.T, f *verbstest.Fabric) {
	t.Helper()
	if found := f.TakeFindings(); rig.Strict() && (len(found) != 1 || found[0].Kind != ctl.LeftOpen) {
		t.Errorf("strict mode found %+v", found)
	}
}

func TestStrictMode(t *testing.T) { rig.AgainStrictly(t, "TestStream.*(Closes|Killed|Outlives)") }
