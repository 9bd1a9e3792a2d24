//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// start runs hcaperf with the daemon at socket, or with a private one.
func start(t *testing.T, on rig.Machine, socket, args string) *rig.Process {
	t.Helper()
	self, err := os.Executable()
	rig.Check(t, err)
	dir, err := os.MkdirTemp("", "hcaperf-") // for the socket of one that is killed
	rig.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	cmd := on.Command(self, strings.Fields(args)...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "HCAD_SOCKET="+socket, "TMPDIR="+dir)
	return rig.Start(t, cmd)
}

func startServer(t *testing.T, on rig.Machine, socket, args string) (server *rig.Process, addr string) {
	t.Helper()
	server = start(t, on, socket, "--serve "+args)
	server.AwaitOutput("serving at ")
	return server, strings.Fields(server.Written())[2]
}

func wantRows(t *testing.T, client *rig.Process, rows int, lane string) {
	t.Helper()
	if status := client.AwaitExit(); status != 0 || strings.Count(client.Written(), " "+lane+"\n") != rows {
		t.Fatalf("status %d; want %d rows on the %s lane", status, rows, lane)
	}
}

func wantFailure(t *testing.T, p *rig.Process, pattern string) {
	t.Helper()
	if status := p.AwaitExit(); status != 1 || !regexp.MustCompile(pattern).MatchString(p.Written()) {
		t.Fatalf("status %d; want a message like %q", status, pattern)
	}
}

// endless prints a first row, and then has far more work left than a test takes.
var endless = " --duration 1ms " + strings.Repeat("write_lat ", 20_000)

var here rig.Machine

func TestServerTakesOneClientAfterAnother(t *testing.T) {
	t.Parallel()
	host := udp.RandomLoopback().String()
	server, addr := startServer(t, here, "", host)
	first := start(t, here, "", "--iters 5 --connect "+host)
	second := start(t, here, "", "--iters 50 --size 3000 --loss 0.5 --idle-qps 300 --memory heap --connect "+addr+" send_bw")
	wantRows(t, first, len(tests), "udp")
	wantRows(t, second, 1, "udp")
	wantFailure(t, start(t, here, "", "--type ud --size 2000 --mtu 1024 --connect "+host), "over the port's MTU of 1024")
	wantFailure(t, start(t, here, "", "--connect "+host+":2000"), "hcaperf --serve")
	wantFailure(t, start(t, here, "", "--serve "+host), "set HCAD_SOCKET")

	last := start(t, here, "", "--connect "+host+endless)
	last.AwaitOutput(" udp\n")
	rig.Check(t, server.Process.Signal(syscall.SIGTERM))
	wantFailure(t, last, "hcaperf: write_lat at 8 B: ")
	if status := server.AwaitExit(); status != 0 {
		t.Errorf("the server ended with status %d", status)
	}
}

func TestBothEndsUseTheDaemonsTheyAreGiven(t *testing.T) {
	t.Parallel()
	near, second := verbstest.NewRoCE(t, nil), udp.RandomLoopback().String()
	far := verbstest.New(t, &hca.Config{Ports: 2, Listen: []string{udp.RandomLoopback().String(), second}})
	_, addr := startServer(t, here, far.Config().Socket, second+":0")
	wantRows(t, start(t, here, near.Config().Socket, "send_lat --iters 100 --connect "+addr), 1, "udp")
	wantRows(t, start(t, here, near.Config().Socket, "--type ud --iters 100 --connect "+addr), 1, "udp")
	if a, b := near.Counters().DaemonRequests, far.Counters().DaemonRequests; min(a, b) < 200 {
		t.Errorf("the daemons saw %d and %d requests", a, b)
	}
	one := verbstest.New(t, nil).Config().Socket
	startServer(t, here, one, "localhost")
	wantRows(t, start(t, here, one, "read_lat --iters 1000 --connect localhost"), 1, "direct")
}

// A killed hcaperf takes its private daemon with it, so nobody tells the other end.
func TestEitherEndOutlivesTheOther(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for probes and their retries")
	}
	t.Parallel()
	server, addr := startServer(t, here, "", udp.RandomLoopback().String())
	for _, victim := range []string{"client", "server"} {
		client := start(t, here, "", "--connect "+addr+endless)
		client.AwaitOutput(" udp\n")
		if victim == "client" {
			rig.Check(t, client.Process.Kill())
			server.AwaitOutput("has failed")
		} else {
			rig.Check(t, server.Process.Kill())
			wantFailure(t, client, "hcaperf: write_lat at 8 B: .*127")
		}
	}
}

func TestServerRefusesBadOrders(t *testing.T) {
	t.Parallel()
	f := verbstest.NewRoCE(t, nil)
	_, addr := startServer(t, here, "", udp.RandomLoopback().String())
	ordering := func(change func(*job)) string {
		j := job{Test: "send_lat", Size: 8, Window: 1, PostList: 1, Type: verbs.RC}
		change(&j)
		text, err := json.Marshal(frame{Version: controlVersion, Job: &j})
		rig.Check(t, err)
		return string(text)
	}
	good := ordering(func(*job) {})
	elsewhere, err := json.Marshal(greeting{Endpoint: verbs.Endpoint{GID: udp.RandomLoopback().As16(), QPN: 2, MTU: verbs.MTU1024}})
	rig.Check(t, err)
	for text, words := range map[string]string{
		"GET / HTTP/1.1": "not hcaperf", `{"Version":2}`: "versions 1 and 2", `{"Version":1}`: "out of turn", good + "\n" + good: "out of turn",
		ordering(func(j *job) { j.Test = "x" }):                           "no test",
		ordering(func(j *job) { j.Size = 1 << 40 }):                       "size",
		ordering(func(j *job) { j.Window = 0 }):                           "out of range",
		ordering(func(j *job) { j.Type = 0 }):                             "cannot run on",
		fmt.Sprintf(`%s%c{"Version":1,"Said":%s}`, good, '\n', elsewhere): "names a queue pair at",
	} {
		conn, err := rdmacm.Dial(t.Context(), addr, &rdmacm.Config{Socket: f.Config().Socket})
		rig.Check(t, err)
		_, err = fmt.Fprintln(conn, text)
		rig.Check(t, err)
		var answer string
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			answer += lines.Text()
		}
		if rig.Check(t, conn.Close()); !strings.Contains(answer, words) {
			t.Errorf("%s drew %s; want %q", text, answer, words)
		}
	}
	wantRows(t, start(t, here, "", "read_lat --iters 5 --connect "+addr), 1, "udp")
}

func TestBetweenTwoMachinesWithOnePortOpen(t *testing.T) {
	t.Parallel()
	a, b := rig.Network(t, 1500)
	for _, m := range []rig.Machine{a, b} {
		m.Firewall(t, "input", "udp dport 4791 accept", "meta l4proto ipv6-icmp accept", "drop")
	}
	for serve, connect := range map[string]string{rig.Interface: b.IPv4.String(), "2001:db8::/64": b.IPv6.String()} {
		startServer(t, b, "", serve)
		wantRows(t, start(t, a, "", "--iters 5 --connect "+connect), len(tests), "udp")
	}
	wantFailure(t, start(t, a, "", "--connect 203.0.113.1"), "no route")
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte(`{"Version":1,"Job":{"Test":"send_bw","Size":8,"Window":4,"PostList":1,"Type":2}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got, err := parseFrame(text); err == nil && got.Job != nil {
			if j := got.Job; findTest(j.Test) == nil || min(j.Size, j.Window, j.PostList) < 1 || j.Size > largestServed {
				t.Fatalf("%+v is taken", j)
			}
		}
	})
}
