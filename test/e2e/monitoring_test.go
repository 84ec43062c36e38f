package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	s, dir := cluster.Scene(t), t.TempDir()
	tests, err := os.ReadFile("testdata/alerts.yaml")
	s.Must(err)
	s.Must(os.WriteFile(filepath.Join(dir, "tests.yaml"), tests, 0o600))
	promtool := prometheusProgram(t, "promtool")
	_, err = rig.Output(exec.Command(promtool, "check", "rules", "--lint-fatal", writeAlertRules(s, dir)))
	s.Must(err)
	_, err = rig.Output(exec.Command(promtool, "test", "rules", filepath.Join(dir, "tests.yaml")))
	s.Must(err)
}

func TestAFailedHandshakeIsLoggedAsJSON(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	leader, err := cluster.Leader(s.Context())
	s.Must(err)
	s.Eventually(func() error {
		reply, err := http.Get(strings.Replace(leader.MetricsURL(), "https:", "http:", 1))
		if err != nil {
			return err
		}
		return reply.Body.Close()
	})
	s.Eventually(func() error { return mentions(leader.Logs(), `"msg":"http: TLS handshake error`) })
}

func TestDashboardAndAlertsWorkOnARealPrometheus(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	prometheus := startPrometheus(s)
	spec := v1alpha1.DistributedLockSpec{Key: "orders", Backend: s.Backend(sharedSpec(kindEtcd))}
	ours := fmt.Sprintf("backend=%q", spec.Backend)

	// An increase needs a sample from before it.
	s.Eventually(func() error {
		return prometheus.answers("dlock_store_call_seconds_count{" + ours + "} and on () dlock_timeouts_total{" + ours + "}")
	})
	first := s.Claim("first", spec)
	s.Await("first", v1alpha1.Held)
	s.Claim("second", spec)
	s.Await("second", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	spec.WaitTimeout = v1alpha1.NewDuration(100 * time.Millisecond)
	s.Claim("impatient", spec)
	s.Await("impatient", v1alpha1.Failed, v1alpha1.ReasonTimedOut)
	s.Eventually(func() error { return prometheus.answers("dlock_waiters{" + ours + "} == 1") })
	s.Delete(first)
	second := s.Await("second", v1alpha1.Held)

	queries := []string{
		"sum(dlock_grants_total{" + ours + "}) == 2",
		"sum(dlock_contended_grants_total{" + ours + "}) == 1",
		"sum(dlock_holders{" + ours + "}) == 1",
		`ALERTS{alertname="DlockWaitTimeouts", alertstate="firing", ` + ours + "}",
		`absent(ALERTS{alertname!="DlockWaitTimeouts", ` + ours + "})",
		`absent(ALERTS{alertname="DlockNoLeader"})`,
	}
	queries = append(queries, regexp.MustCompile(`dlock_[a-z_]+`).FindAllString(string(alertRules(s)), -1)...)
	variables := strings.NewReplacer("$backend", spec.Backend, "$__rate_interval", "5m")
	for _, query := range dashboardQueries(s) {
		queries = append(queries, variables.Replace(query))
	}
	for _, query := range queries {
		s.Eventually(func() error { return prometheus.answers(query) })
	}
	s.Delete(second)
}

func prometheusProgram(t testing.TB, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; run `apt-get install prometheus`", err)
	}
	return path
}

func manifestsByKind(s *rig.Scene, pattern string) map[string][]*unstructured.Unstructured {
	objects, err := rig.Manifests(pattern)
	s.Must(err)
	byKind := map[string][]*unstructured.Unstructured{}
	for _, object := range objects {
		byKind[object.GetKind()] = append(byKind[object.GetKind()], object)
	}
	return byKind
}

func alertRules(s *rig.Scene) []byte {
	rules, err := json.Marshal(manifestsByKind(s, "monitoring/alerts.yaml")["PrometheusRule"][0].Object["spec"])
	s.Must(err)
	return rules
}

func writeAlertRules(s *rig.Scene, dir string) string {
	path := filepath.Join(dir, "rules.json")
	s.Must(os.WriteFile(path, alertRules(s), 0o600))
	return path
}

func dashboardQueries(s *rig.Scene) (queries []string) {
	text, err := os.ReadFile("../../config/monitoring/dashboard.json")
	s.Must(err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	s.Must(json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		s.T.Fatal("the dashboard has no queries")
	}
	return queries
}

// scraperToken sets up the ServiceMonitor's account, and checks that the monitor selects a Service's port.
func scraperToken(s *rig.Scene) string {
	shipped := manifestsByKind(s, "monitoring/service_monitor.yaml")
	monitor := shipped["ServiceMonitor"][0].Object
	selector, _, err := unstructured.NestedStringMap(monitor, "spec", "selector", "matchLabels")
	s.Must(err)
	endpoints, _, err := unstructured.NestedSlice(monitor, "spec", "endpoints")
	s.Must(err)
	if !slices.ContainsFunc(manifestsByKind(s, "manager/services.yaml")["Service"], func(service *unstructured.Unstructured) bool {
		ports, _, _ := unstructured.NestedSlice(service.Object, "spec", "ports")
		return labels.SelectorFromSet(selector).Matches(labels.Set(service.GetLabels())) &&
			ports[0].(map[string]any)["name"] == endpoints[0].(map[string]any)["port"]
	}) {
		s.T.Error("the ServiceMonitor selects no Service's port")
	}

	for _, object := range slices.Concat(shipped["ServiceAccount"], shipped["Secret"], shipped["ClusterRoleBinding"]) {
		object.SetNamespace(rig.Namespace)
		s.Must(client.IgnoreAlreadyExists(s.Client.Create(s.Context(), object)))
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: shipped["ServiceAccount"][0].GetName()}}
	var request authenticationv1.TokenRequest
	s.Must(s.Client.SubResource("token").Create(s.Context(), account, &request))
	return request.Status.Token
}

// prometheusServer is the address of a Prometheus that scrapes every replica and evaluates the alerts.
type prometheusServer string

func startPrometheus(s *rig.Scene) prometheusServer {
	var targets []string
	for _, operator := range cluster.Operators() {
		address, err := url.Parse(operator.MetricsURL())
		s.Must(err)
		targets = append(targets, address.Host)
	}
	dir := s.T.TempDir()
	// The timeout cannot exceed the interval, and on a busy machine every scrape can take over a second.
	config := fmt.Sprintf(`
global: {scrape_interval: 3s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: dlock
    scheme: https
    authorization: {credentials: %q}
    tls_config: {insecure_skip_verify: true}
    static_configs: [{targets: ["%s"]}]
`, writeAlertRules(s, dir), scraperToken(s), strings.Join(targets, `", "`))
	s.Must(os.WriteFile(filepath.Join(dir, "prometheus.yaml"), []byte(config), 0o600))
	ports, err := servers.FreePorts(1)
	s.Must(err)
	address := servers.Address(ports[0])
	process := &servers.Process{
		Path: prometheusProgram(s.T, "prometheus"),
		Args: []string{"--config.file=" + filepath.Join(dir, "prometheus.yaml"), "--storage.tsdb.path=" + dir, "--web.listen-address=" + address},
		Log:  filepath.Join(dir, "log"),
	}
	s.Must(process.Start())
	s.T.Cleanup(process.Kill)
	s.Must(process.AwaitPort(s.Context(), address))
	return prometheusServer(address)
}

// answers fails unless the query returns a number.
func (p prometheusServer) answers(query string) error {
	response, err := (&http.Client{Timeout: rig.Patience}).PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return fmt.Errorf("%s: %s: %w", query, response.Status, err)
	}
	for _, sample := range reply.Data.Result {
		if string(sample.Value[1]) != `"NaN"` {
			return nil
		}
	}
	return fmt.Errorf("%s gives no number: %s", query, reply.Error)
}
