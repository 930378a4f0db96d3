package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kprom"
	"go.yaml.in/yaml/v3"

	"example.com/kdelay/relay"
)

// These tests hold the alerts, the dashboard, the manifests and the docs to
// what the handler really serves.
const (
	root           = "../../"
	alertsFile     = root + "deploy/prometheus/alerts.yaml"
	alertTestsFile = root + "deploy/prometheus/alerts_test.yaml"
	dashboardFile  = root + "deploy/grafana/dashboard.json"
	metricsDoc     = root + "docs/metrics.md"
	operationsDoc  = root + "docs/operations.md"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// findAll returns what the pattern's one group matches, and expects a match.
func findAll(t *testing.T, pattern, text string) []string {
	t.Helper()
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

// busyScrape has every metric, with those of a Kafka client as the run command
// names them. Each of these appears with its first event.
func busyScrape(t *testing.T) string {
	t.Helper()
	registry := prometheus.NewRegistry()
	client := kprom.NewMetrics("kdelay", kprom.Subsystem("kafka"), kprom.Registerer(countersOnly{registry}))
	client.OnNewClient(nil)
	var broker kgo.BrokerMetadata
	for _, err := range []error{nil, io.EOF} {
		client.OnBrokerConnect(broker, 0, nil, err)
		client.OnBrokerE2E(broker, 0, kgo.BrokerE2E{WriteErr: err})
		client.OnBrokerE2E(broker, 0, kgo.BrokerE2E{ReadErr: err})
	}
	client.OnBrokerDisconnect(broker, nil)
	client.OnProduceBatchWritten(broker, "orders", 0, kgo.ProduceBatchMetrics{})
	client.OnFetchBatchRead(broker, "delay-orders", 0, kgo.FetchBatchMetrics{})
	return get(t, New(Options{Status: busyStatus, Registry: registry, Version: "1.2.3"}), "/metrics")
}

type countersOnly struct{ *prometheus.Registry }

func (r countersOnly) MustRegister(all ...prometheus.Collector) {
	for _, c := range all {
		if counter, ok := c.(*prometheus.CounterVec); ok {
			r.Registry.MustRegister(counter)
		}
	}
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("E2E_KAFKA") == "" {
		t.Skip("needs promtool")
	}
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func TestEveryMetricThatIsNamedExists(t *testing.T) {
	served := map[string]bool{}
	for _, name := range findAll(t, `(?m)^(?:# TYPE )?(\w+)`, busyScrape(t)) {
		served[name] = true
	}
	docs, err := filepath.Glob(root + "docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	top, err := filepath.Glob(root + "*.md")
	if err != nil {
		t.Fatal(err)
	}
	metric := regexp.MustCompile(`\b(?:kdelay|process_cpu|process_resident|go_memstats)_[a-z][a-z_]*[a-z]\b`)
	for _, path := range append(append(docs, top...), alertsFile, alertTestsFile, dashboardFile) {
		for _, name := range metric.FindAllString(read(t, path), -1) {
			if !served[name] {
				t.Errorf("%s names %s, which is not served", strings.TrimPrefix(path, root), name)
			}
		}
	}
}

func TestEveryLabelValueThatIsNamedExists(t *testing.T) {
	scrape := busyScrape(t)
	queries := read(t, alertsFile) + strings.Join(dashboardQueries(t), "\n")
	for _, kinds := range findAll(t, `kind[=!]\S?"([^"]+)"`, queries) {
		for kind := range strings.SplitSeq(kinds, "|") {
			mustHaveLines(t, scrape, `kdelay_problems{kind="`+kind+`",topic=""} 0`)
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	scrape, doc := busyScrape(t), read(t, metricsDoc)
	for _, word := range append(
		findAll(t, `# TYPE (kdelay_\w+)`, scrape),
		findAll(t, `\b(?:reason|need|kind|outcome|within)="([^"]+)"`, scrape)...,
	) {
		if !strings.Contains(doc, "`"+word+"`") {
			t.Errorf("docs/metrics.md lacks %s", word)
		}
	}
}

func TestEveryAlertIsTestedAndExplained(t *testing.T) {
	tests, doc := read(t, alertTestsFile), read(t, operationsDoc)
	for _, alert := range findAll(t, `- alert: (\w+)`, read(t, alertsFile)) {
		if !strings.Contains(tests, "- alertname: "+alert+"\n") {
			t.Errorf("no rule test makes %s fire", alert)
		}
		if !strings.Contains(doc, "\n### "+alert+"\n") {
			t.Errorf("docs/operations.md has no section on %s", alert)
		}
	}
}

func TestAlertsPassTheirRuleTests(t *testing.T) {
	read(t, alertsFile) // or the go command's cache would miss a change
	read(t, alertTestsFile)
	promtool(t, "", "check", "rules", "--lint-fatal", alertsFile)
	promtool(t, "", "test", "rules", alertTestsFile)
}

func TestMetricsFollowPrometheusConventions(t *testing.T) {
	own := findAll(t, `(?m)^((?:# \w+ )?kdelay_.*\n)`, busyScrape(t))
	promtool(t, strings.Join(own, ""), "check", "metrics")
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	if err := json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestDashboardQueriesParse(t *testing.T) {
	variables := strings.NewReplacer("$__rate_interval", "1m", "$__range", "3h")
	rules := bytes.NewBufferString("groups:\n- name: dashboard\n  rules:\n")
	for i, query := range dashboardQueries(t) {
		fmt.Fprintf(rules, "  - {record: query%d, expr: %q}\n", i, variables.Replace(query))
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, rules.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "", "check", "rules", path)
}

func TestProbesPaceUpdatesAndRestartOnlyAStalledRelay(t *testing.T) {
	type probe struct {
		HTTPGet struct{ Path string } `yaml:"httpGet"`
	}
	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers [1]struct {
						Startup   probe `yaml:"startupProbe"`
						Liveness  probe `yaml:"livenessProbe"`
						Readiness probe `yaml:"readinessProbe"`
					}
				}
			}
		}
	}
	if err := yaml.Unmarshal([]byte(read(t, root+"deploy/kubernetes/statefulset.yaml")), &set); err != nil {
		t.Fatal(err)
	}
	container := set.Spec.Template.Spec.Containers[0]
	otherSettings := []relay.Problem{{Kind: relay.ProblemSettings}}
	for name, c := range map[string]struct {
		status       relay.Status
		alive, ready bool
	}{
		"cut off from Kafka":  {relay.Status{Problems: []relay.Problem{{Kind: relay.ProblemKafka}}}, true, false},
		"warming up standbys": {relay.Status{Problems: otherSettings}, true, false},
		// Or a rolling change of settings would stop at its first relay.
		"warm, with new settings": {relay.Status{Ready: true, Problems: otherSettings}, true, true},
		"stalled":                 {relay.Status{Stalled: true}, false, false},
	} {
		passes := func(p probe) bool {
			return request(New(Options{Status: fixed(c.status)}), http.MethodGet, p.HTTPGet.Path).Code == http.StatusOK
		}
		if started, alive, ready := passes(container.Startup), passes(container.Liveness), passes(container.Readiness); started != c.alive || alive != c.alive || ready != c.ready {
			t.Errorf("%s: started %t, alive %t, ready %t", name, started, alive, ready)
		}
	}
}
