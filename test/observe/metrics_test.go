//go:build linux

package observe

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

const anyPort = "--metrics=127.0.0.1:0"

func get(url string) (status int, body string) {
	response := must((&http.Client{Timeout: rig.Patience}).Get(url))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func exposition(d *rig.Daemon) string {
	_, text := get("http://" + d.MetricsAddress() + "/metrics")
	return text
}

// samples are by name and labels, less those of the first port.
type samples map[string]float64

func scrape(d *rig.Daemon) samples {
	found := samples{}
	for line := range strings.Lines(exposition(d)) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			series := strings.NewReplacer(`device="hca0"`, "", `port="1"`, "", `"`, "").Replace(line[:at])
			series = strings.Join(strings.FieldsFunc(series, func(r rune) bool { return strings.ContainsRune("{,}", r) }), " ")
			found[series] = must(strconv.ParseFloat(strings.TrimSpace(line[at:]), 64))
		}
	}
	return found
}

func (s samples) want(t *testing.T, wanted samples) {
	t.Helper()
	for series, value := range wanted {
		if got, found := s[series]; !found || got != value {
			t.Errorf("%s is %v (there: %v); want %v", series, got, found, value)
		}
	}
}

func TestBothLanesAreCounted(t *testing.T) {
	t.Parallel()
	for _, direct := range []bool{true, false} {
		d := rig.StartDaemon(t, rig.Machine{}, anyPort, fmt.Sprint("--direct=", direct))
		a, b := openPair(t, d, d)
		for range 10 {
			a.do(a.request(verbs.OpRDMAWrite, 10000, b))
			a.do(a.request(verbs.OpRDMARead, 5000, b))
		}
		s := scrape(d)
		s.want(t, samples{
			"node_infiniband_port_data_transmitted_bytes_total": 150000, "node_infiniband_port_data_received_bytes_total": 150000,
			"softhca_objects kind=qp": 2, "softhca_objects kind=client": 2, "softhca_registered_bytes": 2 * regionSize,
			"node_infiniband_state_id": 4, "softhca_port_mtu_bytes": 4096, "softhca_ebpf_attached": 0,
		})
		want(t, "requests", s["softhca_requests_total lane=direct"]+s["softhca_requests_total lane=daemon"], 20)
		want(t, "the direct lane's use", s["softhca_requests_total lane=direct"] > 0, direct)
		if packets := s["node_infiniband_port_packets_transmitted_total"]; packets < 50 {
			t.Errorf("%v packets were sent; the payload alone takes 50", packets)
		}
	}
}

func TestFailuresAreCountedAtBothEnds(t *testing.T) {
	t.Parallel()
	here := rig.StartDaemon(t, rig.Machine{}, anyPort, "--listen", udp.RandomLoopback().String())
	there := rig.StartDaemon(t, rig.Machine{}, anyPort, "--listen", udp.RandomLoopback().String())
	a, b := openPair(t, here, there)
	must(a.qp.PostSend(verbs.SendWR{Opcode: verbs.OpSend, Flags: verbs.SendSignaled}))
	rig.Eventually(t, "a retransmission", func() bool { return scrape(here)["softhca_retransmitted_packets_total"] > 0 })
	b.expect()
	want(t, "the send", a.wait().Status, verbs.StatusSuccess)
	beyond := a.request(verbs.OpRDMAWrite, 8, b)
	beyond.Remote.Addr += regionSize
	want(t, "the write", a.try(beyond), verbs.StatusRemAccessErr)
	check(ctl.SetPortState(t.Context(), there.Socket, "", 1, false))

	sender, receiver := scrape(here), scrape(there)
	sender.want(t, samples{
		"softhca_naks_received_total kind=remote_access": 1, "node_infiniband_req_remote_access_errors_total": 1,
		"softhca_completion_errors_total status=rem_access_err": 1, "softhca_completion_errors_total status=retry_exc_err": 0,
	})
	receiver.want(t, samples{
		"softhca_naks_sent_total kind=remote_access": 1, "node_infiniband_resp_remote_access_errors_total": 1,
		"node_infiniband_state_id": 1, "node_infiniband_link_downed_total": 1,
	})
	want(t, "RNR NAKs received", sender["node_infiniband_rnr_nak_retry_packets_received_total"] > 0, true)
	want(t, "RNR NAKs sent", receiver["node_infiniband_out_of_buffer_drops_total"] > 0, true)
}

func TestCountersNeverFallAndSeriesNeverChange(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, anyPort, "--ports=2")
	before := scrape(d)
	compare := func(after string) {
		t.Helper()
		now := scrape(d)
		want(t, "series after "+after, len(now), len(before))
		for series, value := range before {
			if strings.Contains(series, "_total") && now[series] < value {
				t.Errorf("after %s, %s fell from %v to %v", after, series, value, now[series])
			}
		}
		before = now
	}
	a, b := openPair(t, d, d)
	traffic := func() {
		for range 5 {
			a.do(a.request(verbs.OpRDMAWrite, 1000, b))
			compare("a write")
		}
	}
	traffic()
	for _, e := range []*end{a, b} {
		check(e.qp.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState))
		compare("a reset")
		check(e.qp.Modify(verbs.QPAttr{State: verbs.StateInit, Port: 2}, verbs.AttrState|verbs.AttrPort|verbs.AttrPKeyIndex|verbs.AttrAccessFlags))
		compare("a move to another port")
	}
	a.connect(b)
	traffic()
	check(a.qp.Close())
	compare("closing a queue pair")
	check(b.device.Close())
	compare("closing a device")
	before.want(t, samples{
		"node_infiniband_port_data_received_bytes_total": 5000, "node_infiniband_port_data_received_bytes_total port=2": 5000,
		"softhca_objects kind=qp": 0,
	})
}

func TestHealthNeedsTheDaemon(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, anyPort)
	wantStatuses := func(statuses map[string]int) {
		for path, wanted := range statuses {
			status, _ := get("http://" + d.MetricsAddress() + path)
			want(t, path, status, wanted)
		}
	}
	wantStatuses(map[string]int{"/healthz": http.StatusOK, "/metrics": http.StatusOK, "/debug/pprof/": http.StatusNotFound})
	check(os.Remove(d.Socket)) // no client can reach it now
	wantStatuses(map[string]int{"/healthz": http.StatusServiceUnavailable, "/metrics": http.StatusInternalServerError})
}

func TestExecServesMetrics(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(rig.Program(t, "cmd/hcad"), "exec", anyPort, "--", "cat")
	input := must(cmd.StdinPipe())
	p := rig.Start(t, cmd)
	scrape(&rig.Daemon{Process: p}).want(t, samples{"node_infiniband_state_id": 4})
	check(input.Close())
	want(t, "the status", p.AwaitExit(), 0)
}

func TestBadValuesNameTheRemedy(t *testing.T) {
	t.Parallel()
	busy := must(net.Listen("tcp", "127.0.0.1:0"))
	defer busy.Close()
	fifo := filepath.Join(t.TempDir(), "fifo")
	check(syscall.Mkfifo(fifo, 0o600))
	for _, tt := range []struct {
		flag, words string
		status      int
	}{
		{"--metrics=9791", "HOST:PORT", 2},
		{"--metrics=127.0.0.1:65536", "HOST:PORT", 2},
		{"--metrics=http://127.0.0.1:9791", "HOST:PORT", 2},
		{"--metrics=" + busy.Addr().String(), "the port is in use", 1},
		{"--capture=" + fifo, "start its reader first", 1},
		{"--capture=-", "hcactl capture -w -", 2},
		{"--capture=" + filepath.Join(t.TempDir(), "absent/x.pcap"), "cannot write the capture", 1},
	} {
		socket := filepath.Join(t.TempDir(), "hcad.sock")
		p := rig.Start(t, exec.Command(rig.Program(t, "cmd/hcad"), tt.flag, "--socket", socket))
		p.AwaitOutput(tt.words)
		want(t, tt.flag, p.AwaitExit(), tt.status)
		if _, err := os.Stat(socket); err == nil {
			t.Errorf("%s left the socket behind", tt.flag)
		}
	}
}

func TestMetricsAtAnotherMachinesAddress(t *testing.T) {
	t.Parallel()
	here, there := rig.Network(t, 1500)
	p := rig.Start(t, here.Command(rig.Program(t, "cmd/hcad"), "exec", "--metrics", there.IPv4.String()+":9791", "true"))
	p.AwaitOutput("this machine has no such address")
	want(t, "the status", p.AwaitExit(), 1)
}

func TestIdleDaemonStaysSmall(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{}, anyPort, "--listen", udp.RandomLoopback().String(), "--workers=8", "--allow=127.0.0.0/8")
	for range 20 {
		exposition(d)
	}
	resident := scrape(d)["process_resident_memory_bytes"]
	if t.Logf("%.1f MiB resident", resident/(1<<20)); resident == 0 || resident >= 40<<20 {
		t.Error("that is not under 40 MiB")
	}
	check(d.Process.Process.Signal(syscall.SIGTERM))
	want(t, "the status", d.AwaitExit(), 0)
}
