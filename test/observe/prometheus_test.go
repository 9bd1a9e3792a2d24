//go:build linux

package observe

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

func inTree(path string) string { return filepath.Join(rig.Root(), path) }

func readFile(path string) string { return string(must(os.ReadFile(path))) }

var (
	rulesFile  = inTree("packaging/prometheus-rules.yml")
	metricName = regexp.MustCompile(`\b(up|(node|softhca|process|go)_\w+)\b`)
)

// startFullDaemon starts one that has every metric but those of a fabric.
func startFullDaemon(t *testing.T) *rig.Daemon {
	return startService(t, true, anyPort, "--listen", udp.RandomLoopback().String(), "--workers=2")
}

func startFabricDaemon(t *testing.T) *rig.Daemon {
	return rig.StartDaemon(t, rig.Machine{}, anyPort, "--fabric=crossbar")
}

func TestPromtoolFindsNoFault(t *testing.T) {
	t.Parallel()
	rig.NeedTools(t, "promtool")
	for _, d := range []*rig.Daemon{startFullDaemon(t), startFabricDaemon(t)} {
		lint := exec.Command("promtool", "check", "metrics")
		lint.Stdin = strings.NewReader(exposition(d))
		want(t, "its remarks", rig.Run(t, lint), "")
	}
	rig.Run(t, exec.Command("promtool", "check", "rules", "--lint-fatal", rulesFile))
}

func TestEveryMetricAndCauseIsDocumented(t *testing.T) {
	t.Parallel()
	page, s := readFile(inTree("docs/metrics.md")), scrape(startFullDaemon(t))
	maps.Copy(s, scrape(startFabricDaemon(t)))
	names := map[string]bool{}
	for series := range s {
		name, labels, _ := strings.Cut(series, " ")
		names[name] = true
		word := strings.TrimPrefix(name, "node_infiniband_")
		if name == "softhca_dropped_packets_total" {
			word = strings.TrimPrefix(strings.Fields(labels)[0], "cause=")
		}
		if !strings.HasPrefix(name, "go_") && !strings.HasPrefix(name, "process_") && !strings.Contains(page, "`"+word+"`") {
			t.Errorf("the page lacks %s", word)
		}
	}
	for _, name := range regexp.MustCompile(`\bsofthca_\w+`).FindAllString(page, -1) {
		want(t, name+" exists", names[name], true)
	}
}

// prometheus is the address of a server.
type prometheus string

func startPrometheus(t *testing.T, first, second string) prometheus {
	rig.NeedTools(t, "prometheus")
	dir := t.TempDir()
	config := fmt.Sprintf(`{global: {scrape_interval: 200ms, evaluation_interval: 200ms}, rule_files: [%q], `+
		`scrape_configs: [{job_name: softhca, static_configs: [{targets: [%q, %q]}]}]}`, rulesFile, first, second)
	check(os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	p := rig.Start(t, exec.Command("prometheus",
		"--config.file", filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path", dir, "--web.listen-address", "127.0.0.1:0"))
	p.AwaitOutput("Server is ready")
	p.AwaitOutput("TLS is disabled")
	return prometheus(regexp.MustCompile(`Listening on".* address=(\S+)`).FindStringSubmatch(p.Written())[1])
}

func ask[Data any](t *testing.T, p prometheus, request string) Data {
	t.Helper()
	var answer struct {
		Status string
		Data   Data
	}
	if _, body := get("http://" + string(p) + "/api/v1/" + request); json.Unmarshal([]byte(body), &answer) != nil || answer.Status != "success" {
		t.Fatalf("%s: %s", request, body)
	}
	return answer.Data
}

// query returns how many series an expression gives.
func (p prometheus) query(t *testing.T, expression string) int {
	t.Helper()
	return len(ask[struct{ Result []any }](t, p, "query?query="+url.QueryEscape(expression)).Result)
}

func dashboardQueries() (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(json.Unmarshal([]byte(readFile(inTree("packaging/grafana-dashboard.json"))), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".+", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	return queries
}

func TestPrometheusEvaluatesEveryQuery(t *testing.T) {
	if testing.Short() {
		t.Skip("Prometheus takes 5 s to find its target")
	}
	t.Parallel()
	d, cluster := startFullDaemon(t), startFabricDaemon(t)
	p := startPrometheus(t, d.MetricsAddress(), cluster.MetricsAddress())
	rig.Eventually(t, "two scrapes", func() bool { return p.query(t, "sum by (instance) (rate(softhca_requests_total[1m]))") == 2 })

	queries := dashboardQueries()
	want(t, "the dashboard has queries", len(queries) > 0, true)
	type rule struct{ Name, Query, State string }
	rules := func() []rule { return ask[struct{ Groups []struct{ Rules []rule } }](t, p, "rules").Groups[0].Rules }
	for _, r := range rules() {
		want(t, r.Name+" on an idle daemon", r.State, "inactive")
		queries = append(queries, r.Query)
	}
	names, threshold := ask[[]string](t, p, "label/__name__/values"), regexp.MustCompile(` (>|==|!=) [\d.]+`)
	for _, query := range queries {
		p.query(t, query)
		// Without its threshold it must give something, or it has a label wrong.
		want(t, query+" has series", p.query(t, threshold.ReplaceAllString(query, "")) > 0, true)
		for _, name := range metricName.FindAllString(query, -1) {
			want(t, name+" exists", slices.Contains(names, name), true)
		}
	}

	awaitAlert := func(name string) {
		rig.Eventually(t, name, func() bool {
			return slices.ContainsFunc(rules(), func(r rule) bool { return r.Name == name && r.State != "inactive" })
		})
	}
	a, _ := openPair(t, d, d)
	want(t, "a write with no key", a.try(a.request(verbs.OpRDMAWrite, 8, a)), verbs.StatusRemAccessErr)
	awaitAlert("SofthcaRequestsFail")
	check(ctl.SetPortState(t.Context(), d.Socket, "", 1, false))
	awaitAlert("SofthcaPortDown")
	check(ctl.SetPortState(t.Context(), cluster.Socket, "host1/hca0", 1, false))
	awaitAlert("SofthcaLinkDown")
	check(d.Process.Process.Kill())
	awaitAlert("SofthcaDown")
}
