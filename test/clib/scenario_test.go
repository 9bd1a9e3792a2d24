//go:build linux

package clib

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

func TestScenarios(t *testing.T) {
	begin(t)
	// Each has the words by which the library explains a failure in it.
	for name, explanation := range map[string]string{
		"classic": "is full with 16 requests", "datagrams": "", "extended": "max_inline_data", "windows": "", "shared_receives": "post there", "events": "",
		"bad_pointers": "are not all mapped and writable", "unsupported": "RC, UC and UD are",
		"threads": "", "forks": "before a fork", "unobtrusive": "",
		"channels": "", "rejection": "RDMA_CM_EVENT_REJECTED", "migration": "", "own_qp": "", "endpoints": "",
	} {
		t.Run(name, func(t *testing.T) {
			daemon := rig.StartDaemon(t, rig.Machine{})
			cmd := scenario(t, daemon.Socket, name)
			if name == "unobtrusive" {
				cmd.Env = append(cmd.Env, "ASAN_OPTIONS=verify_asan_link_order=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0")
			}
			program := rig.Start(t, cmd)
			wantSuccess(t, program)
			wantWords(t, program.Written(), explanation)
			if counts := daemon.Counts(); counts.DaemonRequests == 0 && name != "rejection" {
				t.Errorf("the daemon ran no request: %+v", counts)
			}
		})
	}
}

func TestExplanationsAreSwitchedInWords(t *testing.T) {
	begin(t)
	daemon := rig.StartDaemon(t, rig.Machine{})
	for text, on := range map[string]bool{"On": true, "TRUE": true, "off": false, "10": false} {
		cmd := scenario(t, daemon.Socket, "unsupported")
		cmd.Env = append(cmd.Env, ctl.ExplainVariable+"= "+text+" ")
		program := rig.Start(t, cmd)
		if wantSuccess(t, program); strings.Contains(program.Written(), "RC, UC and UD are") != on {
			t.Errorf("with %q it wrote %q", text, program.Written())
		}
	}
}

func TestDaemonDies(t *testing.T) {
	begin(t)
	daemon := rig.StartDaemon(t, rig.Machine{})
	program := rig.Start(t, scenario(t, daemon.Socket, "death"))
	program.AwaitOutput("waiting")
	if sent := daemon.Counts().BytesSent; sent == 0 {
		t.Error("nothing went through the daemon")
	}
	rig.Check(t, daemon.Process.Process.Kill())
	wantSuccess(t, program)
	wantWords(t, program.Written(), "the daemon is gone")
}

func TestAWaitForAnAcknowledgementIsExplained(t *testing.T) {
	begin(t)
	cmd := scenario(t, rig.StartDaemon(t, rig.Machine{}).Socket, "late_acknowledgement")
	input, err := cmd.StdinPipe()
	rig.Check(t, err)
	program := rig.Start(t, cmd)
	program.AwaitOutput("ibv_destroy_cq: the call waits until")
	rig.Check(t, input.Close())
	wantSuccess(t, program)
}

func wantNoDevices(t *testing.T, program *rig.Process, why ...string) {
	t.Helper()
	wantSuccess(t, program)
	wantWords(t, program.Written(), why...)
	if lines := strings.Count(program.Written(), "\n"); lines != 1 {
		t.Errorf("it wrote %d lines; want one", lines)
	}
}

func TestNoDaemon(t *testing.T) {
	begin(t)
	socket := filepath.Join(t.TempDir(), "none")
	wantNoDevices(t, rig.Start(t, scenario(t, socket, "no_devices")), socket, "comes from HCAD_SOCKET", "hcad exec")
}

// The test stands between the two, and makes the library's greeting that of the next version.
func TestVersionsDiffer(t *testing.T) {
	begin(t)
	daemon, socket := rig.StartDaemon(t, rig.Machine{}), filepath.Join(t.TempDir(), "relay")
	cmd := scenario(t, socket, "no_devices")
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: socket})
	rig.Check(t, err)
	defer listener.Close()
	rig.Check(t, listener.SetDeadline(time.Now().Add(rig.Patience)))
	program := rig.Start(t, cmd)
	pass := func(to, from net.Conn, change func([]byte)) {
		message := make([]byte, ctl.MaxMessage)
		n, err := from.Read(message)
		rig.Check(t, err)
		change(message)
		_, err = to.Write(message[:n])
		rig.Check(t, err)
	}
	for range 2 { // once for each library
		near, err := listener.Accept()
		rig.Check(t, err)
		far, err := net.Dial("unixpacket", daemon.Socket)
		rig.Check(t, err)
		pass(far, near, func(hello []byte) { hello[ctl.HeaderSize]++ })
		pass(near, far, func([]byte) {})
		_, _ = near.Close(), far.Close()
	}
	wantNoDevices(t, program, fmt.Sprintf("the daemon speaks protocol version %d, and this program version %d", ctl.Version, ctl.Version+1), "same release")
}
