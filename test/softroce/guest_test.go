//go:build linux

package softroce

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
)

// guest is a Linux system with Soft-RoCE, on a link to a network namespace that has no other way out.
type guest struct {
	host rig.Machine
	peer string // testdata/peer.c, built
}

// addresses are those of the link's two ends. They mean something else outside the namespace.
type addresses struct{ host, guest netip.Addr }

var (
	ipv4 = addresses{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")} // as rxe-guest sets them
	ipv6 = addresses{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")}
)

const script = "./rxe-guest"

func boot(t *testing.T) *guest {
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest runs this machine's programs, and is x86-64")
	}
	rig.NeedRoot(t, "boot the guest in a network namespace")
	rig.NeedTools(t, "qemu-system-x86_64", "busybox", "cpio", "depmod", "apt-get", "ip", "nft", "rdma", "cc", "rping", "udaddy")
	for _, input := range []string{script, "testdata/peer.c", "/usr/include/infiniband/verbs.h"} {
		if _, err := os.Stat(input); err != nil { // which also tells the test cache of them
			rig.Lacking(t, "%v; see this package's documentation", err)
		}
	}
	g := &guest{rig.Machine{Namespace: fmt.Sprintf("softhca-rxe-%x", rand.Uint64())}, filepath.Join(t.TempDir(), "peer")}
	rig.Run(t, exec.Command("cc", "-O2", "-o", g.peer, "testdata/peer.c", "-libverbs"))
	g.keepUp(t)
	rig.Run(t, g.host.Command("ip", "address", "add", ipv6.host.String()+"/64", "dev", "tap2", "nodad"))
	g.run(t, "ip", "address", "add", ipv6.guest.String()+"/64", "dev", "eth0", "nodad")
	return g
}

// keepUp leaves the guest to a shell, which takes it down when its input ends. Unlike
// a clean-up function, that also happens when the test times out or is killed.
func (g *guest) keepUp(t *testing.T) {
	var log strings.Builder
	keeper := exec.Command("bash", "-c", `trap '"$0" down' EXIT; "$0" up && echo up && cat`, script)
	keeper.Env, keeper.Stderr, keeper.SysProcAttr = g.environment(), &log, &syscall.SysProcAttr{Setpgid: true}
	input, err := keeper.StdinPipe()
	rig.Check(t, err)
	output, err := keeper.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, keeper.Start())
	t.Cleanup(func() {
		_ = input.Close()
		if err := keeper.Wait(); err != nil {
			t.Errorf("%s: %v\n%s", script, err, &log)
		}
	})
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal("the guest did not boot")
	}
	t.Cleanup(func() {
		if t.Failed() {
			console, _ := os.ReadFile(filepath.Join("/run/rxe-guest", g.host.Namespace, "2/console"))
			t.Logf("the guest's console:\n%s", console)
		}
	})
}

// environment asks for a link that carries every path MTU.
func (g *guest) environment() []string {
	return append(os.Environ(), "RXE_NAME="+g.host.Namespace, "RXE_MTU=9000", "RXE_GUESTS=1", "RXE_NODE=2")
}

// program is one that runs in the guest. Written returns only its standard error.
type program struct {
	*rig.Process
	output strings.Builder
}

// start starts a program, and stops it when the test ends.
func (g *guest) start(t *testing.T, args ...string) *program {
	t.Helper()
	p, cmd := new(program), exec.Command(script, append([]string{"exec"}, args...)...)
	cmd.Env, cmd.Stdout = g.environment(), &p.output
	p.Process = rig.Start(t, cmd)
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // the script passes this on, as it cannot SIGKILL
		p.AwaitExit()
	})
	return p
}

func (g *guest) run(t *testing.T, args ...string) {
	t.Helper()
	succeed(t, g.start(t, args...))
}

// succeed waits for a program to end well, and returns its standard output.
func succeed(t *testing.T, p *program) string {
	t.Helper()
	if status := p.AwaitExit(); status != 0 {
		t.Fatalf("%v ended with status %d", p.Cmd, status)
	}
	return p.output.String()
}

// listen opens a TCP socket inside the namespace, where it stays when the thread has left.
func (g *guest) listen(t *testing.T, at netip.Addr) *net.TCPListener {
	runtime.LockOSThread() // after a failure it stays locked, and ends with the test's goroutine
	outside, err := os.Open("/proc/thread-self/ns/net")
	rig.Check(t, err)
	defer outside.Close()
	inside, err := os.Open(filepath.Join("/run/netns", g.host.Namespace))
	rig.Check(t, err)
	defer inside.Close()

	rig.Check(t, unix.Setns(int(inside.Fd()), unix.CLONE_NEWNET))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: at.AsSlice()})
	rig.Check(t, unix.Setns(int(outside.Fd()), unix.CLONE_NEWNET))
	runtime.UnlockOSThread()
	rig.Check(t, err)
	return listener
}
