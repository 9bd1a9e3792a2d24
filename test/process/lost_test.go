//go:build linux

package process

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

// wantRefusal checks both of the calls that connect to a daemon.
func wantRefusal(t *testing.T, socket string, target error, words ...string) {
	t.Helper()
	cfg := &verbs.Config{Socket: socket}
	wantError(t, await(t, "Open", begin(func() error { return errorOf(verbs.Open(t.Context(), "", cfg)) })), target, words...)
	wantError(t, await(t, "Devices", begin(func() error { return errorOf(verbs.Devices(t.Context(), cfg)) })), target, words...)
}

func errorOf[T any](_ T, err error) error { return err }

func TestMissingDaemon(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "hcad.sock")
	wantRefusal(t, socket, syscall.ENOENT, socket, "start hcad")

	startDaemonAt(t, socket).kill()
	wantRefusal(t, socket, syscall.ECONNREFUSED, socket, "start hcad")

	_, stderr := run(t, withEnv(program("devices"), "HCAD_SOCKET="+socket), 1)
	wantWords(t, stderr, socket, "hcad exec")
}

// mockDaemon hands each connection's first request to answer, and then hangs up.
func mockDaemon(t *testing.T, answer func(conn net.Conn, request ctl.Header)) (socket string) {
	socket = filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unixpacket", socket)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			buf := make([]byte, ctl.MaxMessage)
			n, _ := conn.Read(buf)
			var request ctl.Header
			if _, err := ctl.Decode(buf[:n], &request); err == nil {
				answer(conn, request)
			}
			_ = conn.Close()
		}
	}()
	return socket
}

func TestDaemonOfAnotherVersion(t *testing.T) {
	t.Parallel()
	const words = "the daemon speaks protocol version 999"
	socket := mockDaemon(t, func(conn net.Conn, request ctl.Header) {
		_, _ = conn.Write(ctl.Encode(ctl.Header{ID: request.ID, Code: uint32(syscall.EPROTONOSUPPORT)}, ctl.Text(words)))
	})
	// The refusal races with the hang-up that follows it.
	for range 50 {
		wantRefusal(t, socket, syscall.EPROTONOSUPPORT, words)
	}
}

func TestDaemonThatHangsUp(t *testing.T) {
	t.Parallel()
	socket := mockDaemon(t, func(net.Conn, ctl.Header) {})
	wantRefusal(t, socket, syscall.ENODEV, socket)
}

func TestDaemonThatIsSilent(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	socket := mockDaemon(t, func(net.Conn, ctl.Header) {
		cancel()
		<-t.Context().Done()
	})
	opened := begin(func() error { return errorOf(verbs.Open(ctx, "", &verbs.Config{Socket: socket})) })
	wantError(t, await(t, "Open", opened), context.Canceled)
}

func TestClientOfAnotherVersion(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	conn, err := net.Dial("unixpacket", d.socket)
	check(t, err)
	defer func() { _ = conn.Close() }()
	// A later version may have a longer greeting.
	_, err = conn.Write(ctl.Encode(ctl.Header{ID: 7, Code: uint32(ctl.OpHello)}, ctl.Hello{Version: 999}, uint64(0)))
	check(t, err)

	var reply ctl.Header
	var words []byte
	check(t, await(t, "the reply", begin(func() error {
		buf := make([]byte, ctl.MaxMessage)
		n, err := conn.Read(buf)
		if err == nil {
			words, err = ctl.Decode(buf[:n], &reply)
		}
		return err
	})))
	if want := (ctl.Header{ID: 7, Code: uint32(syscall.EPROTONOSUPPORT)}); reply != want {
		t.Errorf("the reply is %+v; want %+v", reply, want)
	}
	wantWords(t, string(words), "version 999", fmt.Sprint("version ", ctl.Version))
	d.wantServing()
}

func TestDaemonDies(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		for _, lane := range []string{"--direct=true", "--direct=false"} {
			t.Run(sig.String()+"/"+lane, func(t *testing.T) { testDaemonDies(t, sig, lane) })
		}
	}
}

func testDaemonDies(t *testing.T, sig syscall.Signal, lane string) {
	d := startDaemon(t, lane)
	a, b := openEnd(t, d.socket), openEnd(t, d.socket)
	qp, private := a.pair(b), a.register(make([]byte, 8))
	write := writeOf("x", b.mr.Remote().At(0))
	a.do(qp, write)

	wcs := make([]verbs.WC, 1)
	check(t, a.cq.ReqNotify(false))
	blocked := map[string]<-chan error{
		"verbs.(*CQ).Wait":                begin(func() error { return errorOf(a.cq.Wait(t.Context(), wcs)) }),
		"verbs.(*CompChannel).GetCQEvent": begin(func() error { return errorOf(a.channel.GetCQEvent(t.Context())) }),
	}
	if sig == syscall.SIGKILL {
		d.stop() // so that a control call is under way too
		blocked["verbs.(*Device).AllocPD"] = begin(func() error { return errorOf(a.dev.AllocPD()) })
	}
	for function := range blocked {
		awaitParked(t, function)
	}
	d.signal(sig)
	for function, result := range blocked {
		wantError(t, await(t, function, result), syscall.ENODEV, d.socket, "gone")
	}

	for name, call := range map[string]func() error{
		"PostSend":   func() error { return errorOf(qp.PostSend(write)) },
		"PostRecv":   func() error { return errorOf(qp.PostRecv(verbs.RecvWR{})) },
		"Poll":       func() error { return errorOf(a.cq.Poll(wcs)) },
		"Wait":       func() error { return errorOf(a.cq.Wait(t.Context(), wcs)) },
		"GetCQEvent": func() error { return errorOf(a.channel.GetCQEvent(t.Context())) },
		"ReqNotify":  func() error { return a.cq.ReqNotify(false) },
		"QueryPort":  func() error { return errorOf(a.dev.QueryPort(1)) },
		"AllocMR":    func() error { return errorOf(a.pd.AllocMR(8, 0)) },
		"RegMR":      func() error { return errorOf(a.pd.RegMR(make([]byte, 8), verbs.MRAttr{})) },
		"CreateCQ":   func() error { return errorOf(a.dev.CreateCQ(verbs.CQInitAttr{CQE: 1})) },
		"Modify":     func() error { return qp.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState) },
		"Explain":    qp.Explain,
	} {
		t.Run(name, func(t *testing.T) { wantError(t, await(t, name, begin(call)), syscall.ENODEV, d.socket, "gone") })
	}

	// One device is closed piece by piece, and the other all at once.
	for _, close := range []func() error{qp.Close, private.Close, a.mr.Close, a.cq.Close, a.channel.Close, a.pd.Close, a.dev.Close, b.dev.Close} {
		check(t, await(t, "Close", begin(close)))
	}
}
