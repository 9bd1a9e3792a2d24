//go:build linux

package observe

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

// settings returns the values of a key, in the unit and then in its drop-in.
func settings(key string) (values []string) {
	unit := readFile(inTree("packaging/hcad.service")) + readFile(inTree("packaging/hcad-network.conf"))
	for _, match := range regexp.MustCompile("(?m)^"+key+"=(.*)").FindAllStringSubmatch(unit, -1) {
		values = append(values, match[1])
	}
	return values
}

func permittedCalls(t *testing.T) map[string]bool {
	groups, group := map[string][]string{}, ""
	for line := range strings.Lines(rig.Run(t, exec.Command("systemd-analyze", "syscall-filter"))) {
		if word := strings.TrimSpace(line); line[0] == '@' {
			group = word
		} else if word != "" && word[0] != '#' {
			groups[group] = append(groups[group], word)
		}
	}
	permitted := map[string]bool{}
	var set func(names []string, to bool)
	set = func(names []string, to bool) {
		for _, name := range names {
			permitted[name] = to
			set(groups[name], to)
		}
	}
	for _, filter := range settings("SystemCallFilter") {
		names, denied := strings.CutPrefix(filter, "~")
		set(strings.Fields(names), !denied)
	}
	return permitted
}

// No test can count on running under systemd. So this holds what the daemon does against what the unit permits.
func TestUnitPermitsWhatTheNetworkNeeds(t *testing.T) {
	t.Parallel()
	rig.NeedTools(t, "strace", "systemd-analyze", "setpriv")
	socket, trace := filepath.Join(daemonsDirectory(t), "hcad.sock"), filepath.Join(t.TempDir(), "trace")
	d := &rig.Daemon{Socket: socket, Process: rig.Start(t, exec.Command("strace", "-DfqqY", "-o", trace,
		"setpriv", "--reuid=65530", "--regid=65530", "--clear-groups", "--no-new-privs", "--inh-caps=+bpf", "--ambient-caps=+bpf", "--pdeathsig=KILL",
		rig.Program(t, "cmd/hcad"), "--system", "--socket", socket, anyPort,
		"--listen", udp.RandomLoopback().String(), "--workers=2", "--allow=127.0.0.0/8"))}
	d.AwaitOutput("msg=ready")
	a, b := openPair(t, rig.StartDaemon(t, rig.Machine{}, "--listen", udp.RandomLoopback().String()), d)
	a.do(a.request(verbs.OpRDMARead, 10000, b))
	scrape(d).want(t, samples{"softhca_ebpf_attached": 1})
	check(d.Process.Process.Signal(os.Interrupt))
	want(t, "the status", d.AwaitExit(), 0)

	calls, families := permittedCalls(t), strings.Join(settings("RestrictAddressFamilies"), " ")+" "
	used := map[string]bool{}
	for _, match := range regexp.MustCompile(`(?m)^\d+<hcad> +(\w+)\((AF_\w+)?`).FindAllStringSubmatch(readFile(trace), -1) {
		if call, family := match[1], match[2]; !used[call+family] {
			used[call+family] = true
			want(t, call+" is permitted", calls[call], true)
			want(t, family+" is permitted", strings.Contains(families, family+" "), true)
		}
	}
	want(t, "the trace shows eBPF and sockets", used["bpf"] && used["socketAF_INET"], true)
	for key, wanted := range map[string]string{"PrivateNetwork": "no", "IPAddressDeny": "", "AmbientCapabilities": "CAP_BPF"} {
		values := settings(key)
		want(t, key, values[len(values)-1], wanted)
	}
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	rig.NeedTools(t, "systemd-analyze")
	dir := t.TempDir()
	check(os.Mkdir(filepath.Join(dir, "hcad.service.d"), 0o700))
	for from, to := range map[string]string{"hcad.service": "hcad.service", "hcad-network.conf": "hcad.service.d/network.conf"} {
		text := strings.ReplaceAll(readFile(inTree("packaging/"+from)), "/usr/local/bin/hcad", rig.Program(t, "cmd/hcad"))
		check(os.WriteFile(filepath.Join(dir, to), []byte(text), 0o644))
	}
	if remarks := rig.Run(t, exec.Command("systemd-analyze", "verify", filepath.Join(dir, "hcad.service"))); strings.Contains(remarks, dir) {
		t.Error(remarks)
	}
}
