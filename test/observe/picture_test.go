//go:build linux

package observe

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

var redraw = flag.Bool("redraw", false, "have TestCollisionIsDrawn write docs/images/fattree.svg")

func hcactl(t *testing.T, d *rig.Daemon, args string) string {
	t.Helper()
	return rig.Run(t, d.Client("cmd/hcactl", strings.Fields(args)...))
}

// wantLines looks for patterns that each match a whole line, where a space stands for any number.
func wantLines(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +") + "$").MatchString(text) {
			t.Errorf("no line matches %q in\n%s", pattern, text)
		}
	}
}

func pairOn(t *testing.T, d *rig.Daemon, from, to string) (a, b *end) {
	open := func(host string) *end {
		e := newEnd(&verbs.Config{Socket: d.Socket, Host: host}, verbs.RC)
		t.Cleanup(func() { _ = e.device.Close() })
		return e
	}
	a, b = open(from), open(to)
	a.connect(b)
	return a, b
}

// stream keeps a few writes posted until the test ends.
func stream(t *testing.T, a, b *end) {
	write, done := a.request(verbs.OpRDMAWrite, regionSize, b), make(chan bool)
	write.Flags = verbs.SendSignaled
	must(a.qp.PostSend(write, write, write, write))
	go func() {
		defer close(done)
		for wc := make([]verbs.WC, 1); ; must(a.qp.PostSend(write)) {
			if _, err := a.cq.Wait(t.Context(), wc); err != nil {
				return
			}
		}
	}()
	t.Cleanup(func() { <-done })
}

func TestCollisionIsDrawn(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, "--fabric=fattree:hosts=8,link=qdr4x", "--slowdown=1000")
	for _, flow := range [][2]string{{"host0", "host4"}, {"host1", "host6"}} {
		wantLines(t, hcactl(t, d, "route "+flow[0]+" "+flow[1]), `2 leaf0 spine0 8 qdr4x 32 2`)
		a, b := pairOn(t, d, flow[0], flow[1])
		stream(t, a, b)
	}
	var drawing string
	rig.Eventually(t, "one full link, and six that are half full", func() bool {
		drawing = hcactl(t, d, "topology --svg --sample=500ms")
		return strings.Count(drawing, ", 100%, ") == 1 && strings.Count(drawing, ", 50%, ") == 6 && !strings.Contains(drawing, "did not keep up")
	})
	wantLines(t, drawing, ` <path class="load5".*\n <title>leaf0:spine0, qdr4x.*`)
	if *redraw {
		check(os.WriteFile(inTree("docs/images/fattree.svg"), []byte(drawing), 0o644))
	}
	wantLines(t, hcactl(t, d, "topology --svg --since-start"), ` <title>leaf0:spine0, qdr4x.*from leaf0: .*`)

	top := regexp.MustCompile(`LINK.*\n8 +leaf0 +spine0 +3[12]\.\d\d +(99|100)% +[\d.]+µs +0\n`)
	sender := regexp.MustCompile(`\nhost0 +1/1 +1[56]\.\d\d +0\.00 `)
	rig.Eventually(t, "the full link first, and half of its rate at a host, by the fabric's clock", func() bool {
		frame := hcactl(t, d, "top --count=1 --interval=500ms --by=host")
		return top.MatchString(frame) && sender.MatchString(frame)
	})
}

func TestTopWarnsWhileTheDaemonIsBehind(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, anyPort, "--fabric=crossbar:link=10Tbps/1ns")
	a, b := pairOn(t, d, "host0", "host1")
	stream(t, a, b)
	for args, words := range map[string]string{"top --count=1 --interval=50ms": "WARNING: the daemon is behind", "topology --svg --since-start": "did not keep up"} {
		rig.Eventually(t, words, func() bool { return strings.Contains(hcactl(t, d, args), words) })
	}
	s := scrape(d)
	want(t, "late by over a tenth", s["softhca_fabric_late_seconds_total"] > s["softhca_fabric_modelled_seconds_total"]/10, true)
}

func TestTopWithoutAFabric(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, "--ports=3")
	a, b := openPair(t, d, d)
	top := rig.Start(t, d.Client("cmd/hcactl", "top", "--interval=20ms", "--rows=2"))
	top.AwaitOutput("and 1 more")
	a.do(a.request(verbs.OpRDMAWrite, regionSize, b))
	want(t, "a write with no key", a.try(a.request(verbs.OpRDMAWrite, 8, a)), verbs.StatusRemAccessErr)
	rig.Eventually(t, "a rate, an error and its explanation", func() bool {
		text := top.Written()
		return regexp.MustCompile(`\nhca0 +1 +up +[\d.]*[1-9]`).MatchString(text) &&
			regexp.MustCompile(`\nhca0 +1 +up( +\S+){4} +1 +\d+\n`).MatchString(text) && strings.Contains(text, "WHY")
	})
	wantLines(t, top.Written(), "DEVICE PORT STATE TX_GBPS RX_GBPS REQUESTS/S RESENT ERRORS DROPS")
	want(t, "escapes or links", strings.Contains(top.Written(), "\x1b") || strings.Contains(top.Written(), "LINK"), false)
	check(d.Process.Process.Kill())
	want(t, "the status without a daemon", top.AwaitExit(), 1)
}

func TestTopForAnotherUser(t *testing.T) {
	t.Parallel()
	d := startService(t, false, "--fabric=crossbar")
	a, b := pairOn(t, d, "host0", "host1")
	a.do(a.request(verbs.OpRDMAWrite, 12345, b))
	frame := rig.Run(t, as(aliceUID, d.Client("cmd/hcactl", "top", "--count=1", "--interval=10ms")))
	wantLines(t, frame, "your own queue pairs: 0 requests.*", "only root and .* ports", "only root and .* links carry")
	for uid, sees := range map[uint32]bool{0: true, aliceUID: false} {
		links := string(must(as(uid, d.Client("cmd/hcactl", "topology", "--json")).CombinedOutput()))
		if strings.Contains(links, "12345") != sees || strings.Contains(links, "only root") == sees {
			t.Errorf("user %d got\n%s", uid, links)
		}
	}
}

func TestTopFitsItsTerminal(t *testing.T) {
	t.Parallel()
	const height = 12
	screen := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	defer screen.Close()
	check(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	check(unix.IoctlSetWinsize(int(screen.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: height, Col: 80}))
	terminal := must(os.OpenFile(fmt.Sprint("/dev/pts/", must(unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	cmd := rig.StartDaemon(t, rig.Machine{}, "--fabric=crossbar:hosts=40").Client("cmd/hcactl", "top", "--count=2", "--interval=10ms")
	cmd.Stdout, cmd.Env = terminal, append(cmd.Environ(), "TERM=xterm")
	top := rig.Start(t, cmd)
	check(terminal.Close())
	written, _ := io.ReadAll(screen) // which ends with EIO
	want(t, "the status", top.AwaitExit(), 0)
	frames := strings.Split(string(written), "\x1b[H")[1:]
	want(t, "frames from the top of the screen", len(frames), 2)
	for _, frame := range frames {
		if strings.Count(frame, "\n") >= height || !strings.Contains(frame, "no link carries") {
			t.Errorf("a frame is too long, or cut off: %q", frame)
		}
	}
}

func TestAPortThatIsDownShowsEverywhere(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, anyPort, "--fabric=fattree:hosts=8,link=qdr4x,switch_latency=100ns,routing=adaptive")
	wantLines(t, hcactl(t, d, "topology"), `links 16 of QDR 4x \(40 Gb/s signalling, 32 Gb/s data, 1.3µs\)`, "routing adaptive",
		"diameter 2 hops between switches, 4 links from host to host", "bisection 4 links, 128 Gb/s each way", "down none")
	wantLines(t, hcactl(t, d, "route host0 HOST3/hca0/1"), "4 leaf1 host3 3 qdr4x 32 1", "bottleneck 32 Gb/s.*", "latency 1.6µs.*", "routing adaptive.*")
	a, b := pairOn(t, d, "host0", "host3")
	a.do(a.request(verbs.OpRDMAWrite, 10000, b))
	for _, table := range []string{"qps", "cqs", "mrs"} {
		wantLines(t, hcactl(t, d, table), "PID HOST DEVICE .*", `\d+ host3 hca0 .*`)
	}

	hcactl(t, d, "port down host3/hca0 1")
	wantLines(t, hcactl(t, d, "devices"), "host2 hca0 1 ACTIVE .*", "host3 hca0 1 DOWN .*")
	wantLines(t, hcactl(t, d, "topology --links"), " leaving out 7 pairs .*", "bisection 3 links, 96 Gb/s each way", "down host3:leaf1",
		"3 host3:leaf1 qdr4x down 0 10000 0")
	wantLines(t, hcactl(t, d, "top --count=1 --interval=10ms --rows=1"), "host3 hca0 1 down .*", "1 link down.*")
	wantLines(t, hcactl(t, d, "topology --svg --sample=1ms"), ` <title>host3:leaf1, qdr4x, down</title>`)
	route := rig.Start(t, d.Client("cmd/hcactl", "route", "host0", "host3"))
	want(t, "the status with no route", route.AwaitExit(), 1)
	wantLines(t, route.Written(), "hcactl: no working links lead from .*host0.* to .*host3.*")
	scrape(d).want(t, samples{
		"node_infiniband_state_id host=host2": 4, "node_infiniband_state_id host=host3": 1, "softhca_objects host=host3 kind=qp": 1,
		"softhca_link_up from=host2 link=2 to=leaf1": 1, "softhca_link_up from=host3 link=3 to=leaf1": 0,
		"softhca_link_bytes_total from=leaf1 link=3 to=host3": 10000, "softhca_link_bytes_total from=host3 link=3 to=leaf1": 0,
		"softhca_link_capacity_bytes_per_second from=host3 link=3 to=leaf1": 4e9, "softhca_fabric_slowdown": 1,
	})
}

func TestRouteTakesTheNearestWorkingPorts(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, "--fabric=bus:ports=2")
	hcactl(t, d, "port down host1/hca0 1")
	wantLines(t, hcactl(t, d, "route host0 host1"), "1 host0/hca0/1 bus0 .*", "2 bus0 host1/hca0/2 .*")
	wantLines(t, hcactl(t, d, "route host0 host0"), ".* cross no link")
}

func TestNamesFromAFileStayText(t *testing.T) {
	t.Parallel()
	const host, other, hub = `<b>&"'\`, "节点%s", "{{hub}}"
	path := filepath.Join(t.TempDir(), "\x1b[2J<i>.toml")
	check(os.WriteFile(path, fmt.Appendf(nil, "version = 1\nhosts = [%q, %q]\nswitches = [%q]\n"+
		`links = [{ends = [%[1]q, %[3]q], speed = "sdr1x"}, {ends = [%[2]q, %[3]q]}]`, host, other, hub), 0o600))
	d := rig.StartDaemon(t, rig.Machine{}, anyPort, "--fabric", path)
	for _, args := range []string{"devices", "topology --links", "top --count=1 --interval=10ms", "route " + host + " " + other} {
		if text := hcactl(t, d, args); !strings.Contains(text, host) || !strings.Contains(text, other) || strings.Contains(text, "\x1b") {
			t.Errorf("%s printed %q", args, text)
		}
	}
	wantLines(t, hcactl(t, d, "route "+other+" "+host), regexp.QuoteMeta("bottleneck 2 Gb/s, first at "+host+":"+hub), "latency 2.75µs.*")
	var topology struct {
		Links     []struct{ Ends [2]string }
		Bisection struct{ Gbps float64 }
	}
	check(json.Unmarshal([]byte(hcactl(t, d, "topology --json")), &topology))
	want(t, "a link in JSON", topology.Links[0].Ends, [2]string{host, hub})
	want(t, "the bisection in JSON", topology.Bisection.Gbps, 2)
	if svg := hcactl(t, d, "topology --svg --since-start"); !strings.Contains(svg, `&lt;b&gt;&amp;&#34;&#39;\`) || regexp.MustCompile("<[bi]>|\x1b").MatchString(svg) {
		t.Errorf("the drawing is %s", svg)
	}
	wantLines(t, exposition(d), regexp.QuoteMeta(`softhca_link_up{from=`+strconv.Quote(host)+`,link="0",to="{{hub}}"} 1`),
		regexp.QuoteMeta(`node_infiniband_state_id{device="hca0",host="节点%s",port="1"} 4`))
}

func TestALargeFabricStaysBrief(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, anyPort, "--fabric=fattree:hosts=1024")
	a, b := pairOn(t, d, "host1", "host1000")
	a.do(a.request(verbs.OpRDMAWrite, 100, b))
	s := scrape(d)
	s.want(t, samples{
		"node_infiniband_port_data_received_bytes_total host=host1000": 100, "softhca_objects kind=qp": 2, "softhca_requests_total lane=daemon": 1,
	})
	if len(s) > 32_000 {
		t.Errorf("there are %d series", len(s))
	}
	summary := hcactl(t, d, "topology")
	wantLines(t, summary, "bisection at most 512 links, 51200 Gb/s each way")
	want(t, "the summary fits a screen", strings.Count(summary, "\n") < 24, true)
	want(t, "the summary without a daemon", hcactl(t, d, "topology --socket=/absent --fabric=fattree:hosts=1024"), summary)
}

func TestMistakesAboutPicturesNameTheRemedy(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, "--fabric=fattree:hosts=8")
	withLine := func(line string) string {
		name := filepath.Join(t.TempDir(), "mesh.toml")
		check(os.WriteFile(name, []byte("version = 1\ntopology = 'mesh'\n"+line), 0o600))
		return "topology --fabric=" + name
	}
	for args, words := range map[string]string{
		withLine("faults = ['dorp']"):             `mesh.toml:3: fault "dorp"`,
		withLine("speed = 'edr'"):                 " link,",
		"topology --fabric=fatree":                `the nearest is "fattree"`,
		"topology --svg --json":                   "none of the others",
		"topology --svg --fabric=bus --sample=1s": "none of the others",
		"topology --svg out.svg":                  "--svg > out.svg",
		"topology --since-start":                  "--svg",
		"topology --svg --sample=0":               "above 0",
		"route host0":                             "2 arg",
		"route host0 hots5":                       `the nearest is "host5"`,
		"route host0 spine1":                      "is a switch",
		"top --by=hots":                           `the nearest is "host"`,
		"top --interval=0":                        "at least 10ms",
		"top --count=-1":                          "--count",
	} {
		p := rig.Start(t, d.Client("cmd/hcactl", strings.Fields(args)...))
		if status := p.AwaitExit(); status != 2 || !strings.Contains(p.Written(), words) {
			t.Errorf("%s gave status %d and %q; want 2 and %q", args, status, p.Written(), words)
		}
	}
}
