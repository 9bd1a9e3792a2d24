//go:build linux

package process

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// nextRoleVariable names the role that follows the role "filtered".
const nextRoleVariable = "SOFTHCA_TEST_NEXT_ROLE"

func init() {
	roles["filtered"] = execFiltered
	roles["low memlock"] = registerUnderLowMemlock
}

// lacking skips a test that this system cannot run. In CI that would hide it for good.
func lacking(t *testing.T, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// filtered makes cmd run where process_vm_readv and process_vm_writev are refused.
func filtered(cmd *exec.Cmd) *exec.Cmd {
	for _, variable := range cmd.Env {
		if role, found := strings.CutPrefix(variable, roleVariable+"="); found {
			withEnv(cmd, nextRoleVariable+"="+role)
		}
	}
	cmd.Path, cmd.Args = self, append([]string{self}, cmd.Args...)
	return withEnv(cmd, roleVariable+"=filtered")
}

// execFiltered puts a seccomp filter on itself, and becomes the program in its arguments.
func execFiltered(t failer) {
	check(t, rig.DenyCalls(unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV))
	check(t, os.Setenv(roleVariable, os.Getenv(nextRoleVariable)))
	check(t, syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
}

// inOwnNamespaces makes cmd pid 1 of a new PID namespace, as in a container.
func inOwnNamespaces(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
	}
	return cmd
}

// wantHeapRegionsWork runs each operation between heap regions here and in a child,
// and returns what the daemon says of that child.
func wantHeapRegionsWork(t *testing.T, d *daemon, cmd *exec.Cmd) ctl.ClientReport {
	const size = 300_001
	r := newReceiver(openEnd(t, d.socket), false)
	r.mr = r.register(make([]byte, regionSize))
	p := connectPeer(t, r.end, cmd, r.newQP(), nil)

	here := r.mr.Bytes()
	want := make([]byte, size)
	rand.Read(want)
	copy(here, want)
	r.do(p.qp, verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{r.mr.SGE(0, size)}, Remote: p.region.At(0)})
	clear(here)
	r.do(p.qp, verbs.SendWR{Opcode: verbs.OpRDMARead, SGList: []verbs.SGE{r.mr.SGE(size, size)}, Remote: p.region.At(0)})
	p.ask("write", size)
	if !bytes.Equal(here[size:2*size], want) || !bytes.Equal(here[:size], want) {
		t.Error("what was read, or what the child wrote back, differs from what was written")
	}

	r.do(p.qp, verbs.SendWR{Opcode: verbs.OpFetchAdd, SGList: []verbs.SGE{r.mr.SGE(8, 8)}, Remote: p.region.At(0), Add: 5})
	if old, now := r.mr.Load64(0), p.ask("load", 0); r.mr.Load64(8) != old || now != fmt.Sprint(old+5) {
		t.Errorf("adding 5 to %d fetched %d, and left %s", old, r.mr.Load64(8), now)
	}

	s := r.follow(p.qp)
	s.buffers = r.register(make([]byte, recvDepth*messageSize))
	r.expect(s, 200)
	p.say("send", 200)
	r.wantAll(s)

	clients := d.inspect().Clients
	return clients[slices.IndexFunc(clients, func(c ctl.ClientReport) bool { return c.PID != os.Getpid() })]
}

func TestHeapRegionsWhereProcessVMIsRefused(t *testing.T) {
	t.Parallel()
	for _, lane := range []string{"--direct=true", "--direct=false"} {
		t.Run(lane, func(t *testing.T) {
			socket := filepath.Join(t.TempDir(), "hcad.sock")
			d := awaitReady(t, filtered(program("hcad", lane, "--socket", socket)), socket)
			if client := wantHeapRegionsWork(t, d, filtered(peerCommand(socket, heap))); client.ByPID {
				t.Errorf("the filter had no effect: %+v", client)
			}
		})
	}
	t.Run("only to the client", func(t *testing.T) {
		d := startDaemon(t)
		wantHeapRegionsWork(t, d, filtered(peerCommand(d.socket, heap)))
	})
}

func TestHeapRegionsAcrossPIDNamespaces(t *testing.T) {
	t.Parallel()
	if err := inOwnNamespaces(program("hcad", "--version")).Run(); err != nil {
		lacking(t, "this system allows no new user and PID namespaces: %v", err)
	}
	t.Run("the client is inside", func(t *testing.T) {
		d := startDaemon(t)
		if client := wantHeapRegionsWork(t, d, inOwnNamespaces(peerCommand(d.socket, heap))); client.Direct {
			t.Errorf("it has the direct lane, where pids mean something else: %+v", client)
		}
	})
	t.Run("the daemon is inside another", func(t *testing.T) {
		socket := filepath.Join(t.TempDir(), "hcad.sock")
		d := awaitReady(t, inOwnNamespaces(program("hcad", "--socket", socket)), socket)
		if client := wantHeapRegionsWork(t, d, inOwnNamespaces(peerCommand(socket, heap))); client.Direct || client.ByPID {
			t.Errorf("the daemon cannot see its pid, and yet: %+v", client)
		}
	})
}

// registerUnderLowMemlock uses 64 MiB of each kind, and prints what the daemon says of them.
func registerUnderLowMemlock(t failer) {
	const limit, size = 64 << 10, 64 << 20
	check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}))
	e := newEnd(t, "")
	qp := e.pair(e)
	shared, err := e.pd.AllocMR(size, allAccess)
	check(t, err)
	for _, mr := range []*verbs.MR{shared, e.register(make([]byte, size))} {
		e.do(qp, writeOf("end", mr.Remote().At(size-3)))
		fmt.Printf("%s ", mr.Bytes()[size-3:])
	}
	report, err := ctl.Inspect(context.Background(), "")
	check(t, err)
	for _, mr := range report.MRs {
		fmt.Printf("[%d B, shared %v, locked %v]", mr.Length, mr.Shared, mr.Locked)
	}
}

func TestLowMemlockLimitStopsNobody(t *testing.T) {
	t.Parallel()
	command, dir := plainUser(t)
	awaitReady(t, command("hcad"), filepath.Join(dir, "softhca", "hcad.sock"))
	cmd := withEnv(command("hcad"), roleVariable+"=low memlock")
	var err error
	cmd.Path, err = publicSelf()
	check(t, err)
	stdout, _ := run(t, cmd, 0)
	wantWords(t, stdout, "end end ", "[67108864 B, shared true, locked false]", "[67108864 B, shared false, locked false]")
}
