//go:build linux

package process

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
)

const anyPort = "127.0.0.1:0"

// plainUser returns a way to make commands that run with no privilege and no
// configuration, but with a runtime directory of their own.
func plainUser(t *testing.T) (command func(string, ...string) *exec.Cmd, dir string) {
	const nobody = 65534
	dir, err := os.MkdirTemp("", "softhca-user-") // only its owner can enter the parent of a t.TempDir
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			t.Skipf("there is no user to change to: %v", err)
		}
		user = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return func(name string, args ...string) *exec.Cmd {
		cmd := program(name, args...)
		cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{"XDG_RUNTIME_DIR=" + dir}, dir, &syscall.SysProcAttr{Credential: user}
		return cmd
	}, dir
}

func TestPingPongWithoutPrivilegeOrConfiguration(t *testing.T) {
	t.Parallel()
	command, dir := plainUser(t)
	d := awaitReady(t, command("hcad"), filepath.Join(dir, "softhca", "hcad.sock"))
	if uid, caps := d.status("Uid")[0], d.status("CapEff")[0]; uid == "0" || strings.Trim(caps, "0") != "" {
		t.Fatalf("the daemon has uid %s and capabilities %s", uid, caps)
	}

	stdout, _ := run(t, command("devices"), 0)
	port := regexp.MustCompile(`^hca0: GUID \S+\n  port 1: ACTIVE, InfiniBand, MTU 4096, LID [1-9]\d*, GID (\S+)\n$`).FindStringSubmatch(stdout)
	if port == nil {
		t.Fatalf("want one device with one active port; got:\n%s", stdout)
	}
	// The ping-pong shows that it is usable: Connect addresses the peer by it.
	if gid, err := netip.ParseAddr(port[1]); err != nil || !gid.IsLinkLocalUnicast() {
		t.Errorf("the GID is %s (%v)", port[1], err)
	}
	pingPong(t, command)
}

func pingPong(t *testing.T, command func(string, ...string) *exec.Cmd) {
	server := start(t, command("pingpong", "-addr", anyPort, "server"))
	stdout, _ := run(t, command("pingpong", "-addr", server.expect("listening on "), "-n", "200", "client"), 0)
	wantWords(t, stdout, "200 round trips of 4096 B verified")
	server.expect("echoed 200 messages")
	server.wantExit(0)
}

func (d *daemon) program(name string, args ...string) *exec.Cmd {
	return withEnv(program(name, args...), d.env())
}

func TestPingPongThroughTheDaemon(t *testing.T) {
	t.Parallel()
	pingPong(t, startDaemon(t, "--direct=false").program)
}

func TestPingPongServerNoticesADeadClient(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	server := start(t, d.program("pingpong", "-addr", anyPort, "server"))
	client := start(t, d.program("pingpong", "-addr", server.expect("listening on "), "-n", "2000000000", "client"))
	eventually(t, "the first message", func() bool {
		report, err := ctl.Inspect(t.Context(), d.socket)
		check(t, err)
		return report.Totals.Direct+report.Totals.Daemon > 0
	})
	client.kill()
	server.wantExit(1)
}

func TestKVStore(t *testing.T) {
	t.Parallel()
	const keys = 40 // enough for collisions
	d := startDaemon(t)
	args := []string{"-addr", anyPort, "serve", "twice=the old value", "twice=new", "empty="}
	for i := range keys {
		args = append(args, fmt.Sprintf("key%d=value=%d", i, i*i))
	}
	server := start(t, d.program("kvstore", args...))
	addr := server.expect("listening on ")

	const want = "twice=new\nempty=\nabsent is not there\n"
	if stdout, _ := run(t, d.program("kvstore", "-addr", addr, "get", "twice", "empty", "absent"), 0); stdout != want {
		t.Errorf("got %q; want %q", stdout, want)
	}

	client := start(t, d.program("kvstore", "-addr", addr, "get"))
	for i := range keys {
		client.say(fmt.Sprint("key", i))
		if got := client.expect(fmt.Sprintf("key%d=", i)); got != fmt.Sprint("value=", i*i) {
			t.Errorf("key%d is %q", i, got)
		}
		if i == 0 {
			server.stop() // once a client is connected, the server has no part
		}
	}

	server.kill()
	awaitBurial(t, d.socket, server.pid)
	client.say("key0")
	client.wantExit(1)
	wantWords(t, client.stderr.String(), "verbs: qp ") // from Explain, and not the bare status
}
