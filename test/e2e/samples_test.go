package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	lua "github.com/yuin/gopher-lua"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

// The samples that run containers are tested in test/node.

func TestEverySampleIsTestedAndListed(t *testing.T) {
	s := newPodScene(t)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		s.Must(err)
		return string(text)
	}
	tests, page := read("samples_test.go")+read("../node/samples_test.go"), read("../../docs/recipes.md")
	s.Must(fs.WalkDir(os.DirFS(s.SamplePath("")), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		_, notChart := os.Stat(s.SamplePath(name + "/Chart.yaml"))
		if entry.IsDir() && notChart != nil {
			return nil
		}
		if !strings.Contains(tests, strconv.Quote(name)) {
			t.Errorf("no samples_test.go uses config/samples/%s", name)
		}
		if !strings.Contains(page, "(../config/samples/"+name+")") {
			t.Errorf("docs/recipes.md has no link to config/samples/%s", name)
		}
		if entry.IsDir() {
			return fs.SkipDir // Helm installs a chart as a whole
		}
		return nil
	}))
}

func TestSampleHoldGoesAheadOfTheQueueAndLastsUntilDeleted(t *testing.T) {
	s := newPodScene(t)
	holder := s.hold("orders-db")
	s.ApplySample("claim.yaml")
	s.ApplySample("maintenance-hold.yaml")
	s.Await("maintenance", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	s.Delete(holder)
	s.MustKubectl("", "wait", "--for=condition=Acquired", "dlock/maintenance", "--timeout="+rig.Patience.String())
	hold := s.Await("maintenance", v1alpha1.Held, v1alpha1.ReasonUntilDeleted)
	s.Await("my-claim", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	s.Delete(hold)
	s.Await("my-claim", v1alpha1.Held)
}

func TestSampleThatIsMistypedNeverRunsUnlocked(t *testing.T) {
	s := newPodScene(t)
	for _, test := range []struct{ written, typed, fix string }{
		{"annotations:", "labels:", "among the pod's annotations"},
		{"dlock.io/lock", "dlock/lock", "write dlock.io/lock"},
		{"dlock.io/lock", "dlock.io.lock", "write dlock.io/lock"},
		{"dlock.io/lock", "dock.io/lock", "write dlock.io/lock"},
		{"dlock.io/lock", "dlcok.io/lock", "write dlock.io/lock"},
		{"dlock.io/lock", "dlock.com/lock", "write dlock.io/lock"},
		{"dlock.io/lock", "dlocks.io/lock", "write dlock.io/lock"},
		{"orders-db", "“orders-db”", "curly quote"},
		{"orders-db", "订单，库存", "comma"},
		{"orders-db", "cafe\u0301", "NFC"},
	} {
		var job batchv1.Job
		s.Must(yaml.Unmarshal([]byte(s.Sample("restore.yaml", test.written, test.typed, "\n", " \r\n")), &job))
		s.refused(s.try(&job), test.fix)
		pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
		pod.Name = job.Name
		s.refused(s.try(pod), test.fix)
	}
	for _, unset := range []string{
		s.Sample("restore.yaml", "orders-db", ""),
		"apiVersion: v1\nkind: Pod\nmetadata: {name: p, annotations: {dlock.io/lock: }}\nspec: {containers: [{name: main, image: busybox}]}",
	} {
		_, err := s.Kubectl(s.Context(), unset, "apply", "--namespace="+s.Namespace, "--filename=-")
		s.refused(err, "name a key")
	}
	// Beside the annotation, such a label is only a label.
	s.Pod("labelled", rig.Asking("café"), func(pod *corev1.Pod) { pod.Labels = rig.Asking("yes") })
}

func TestSampleBackendsLogInAndGrant(t *testing.T) {
	t.Parallel()
	const password = "change-me"
	samples := map[string]struct {
		file, address string
		start         func(context.Context) (servers.Store, error)
	}{
		kindEtcd: {"backends/etcd.yaml", "etcd.data.svc:2379", func(ctx context.Context) (servers.Store, error) {
			return servers.StartEtcd(ctx, servers.EtcdOptions{Password: password})
		}},
		kindRedis: {"backends/redis.yaml", "redis.data.svc:6379", func(ctx context.Context) (servers.Store, error) {
			return servers.StartRedis(ctx, servers.RedisOptions{Username: "dlock", Password: password})
		}},
		kindZooKeeper: {"backends/zookeeper.yaml", "zookeeper.data.svc:2181", func(ctx context.Context) (servers.Store, error) {
			return servers.StartZooKeeper(ctx, servers.ZooKeeperOptions{Password: password})
		}},
	}
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		sample := samples[kind]
		store, s := started(t, sample.start), cluster.Scene(t)
		_, err := s.Kubectl(s.Context(), s.Sample(sample.file, sample.address, store.Addresses()[0]), "apply", "--filename=-")
		s.Must(err)
		defer s.Delete(backendNamed(kind))
		s.Claim("claim", v1alpha1.DistributedLockSpec{Key: "k", Backend: kind})
		s.Delete(s.Await("claim", v1alpha1.Held))
	})
}

func TestSampleSQLRefusesAHolderThatWasReplaced(t *testing.T) {
	s := newPodScene(t)
	database := filepath.Join(t.TempDir(), "shop.db")
	query := func(sample string, token int64, balance, want string) {
		t.Helper()
		cmd := exec.CommandContext(s.Context(), "sqlite3", "-bail", database)
		cmd.Stdin = strings.NewReader(fmt.Sprintf(".parameter set :id 1042\n.parameter set :token %d\n.parameter set :balance '%s'\n%s", token, balance, s.Sample(sample)))
		got, err := rig.Output(cmd)
		if err != nil {
			t.Fatalf("%v\nIf sqlite3 is missing, run `make tools`.", err)
		}
		if strings.TrimSpace(got) != want {
			t.Fatalf("%s with the token %d returned %q, want %q", sample, token, got, want)
		}
	}
	query("fencing/schema.sql", 0, "", "")

	frozen := s.hold("account-1042")
	stale := frozen.Status.FencingToken
	query("fencing/read.sql", stale, "", "100")
	s.Claim("next", v1alpha1.DistributedLockSpec{Key: frozen.Spec.Key})
	s.MustKubectl("", "annotate", "dlock", frozen.Name, "dlock.io/break-force=it seems dead")
	current := s.Await("next", v1alpha1.Held).Status.FencingToken

	query("fencing/read.sql", current, "", "100")
	query("fencing/write.sql", stale, "1", "")
	query("fencing/write.sql", current, "70", "70")
	query("fencing/read.sql", stale, "", "")
	query("fencing/read.sql", current, "", "70")
}

// Helm's --wait judges readiness with Flux's library, so it stands in for Flux.
func TestSampleForFluxIsReadyOnlyOnceHeld(t *testing.T) {
	s := newPodScene(t)
	var sync struct {
		Spec struct {
			Path        string
			Wait, Prune bool
		}
	}
	s.Must(yaml.Unmarshal([]byte(s.Sample("flux/sync.yaml")), &sync))
	const claim = "flux/hold/claim.yaml"
	if !sync.Spec.Wait || !sync.Spec.Prune || filepath.Join("flux", sync.Spec.Path) != filepath.Dir(claim) {
		t.Fatalf("the Kustomization does not wait for and prune %s: %+v", claim, sync.Spec)
	}
	chart := t.TempDir()
	s.Must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: hold, version: 0.1.0}"), 0o600))
	s.Must(os.CopyFS(filepath.Join(chart, "templates"), os.DirFS(s.SamplePath(filepath.Dir(claim)))))
	helm, err := servers.Program("helm")
	s.Must(err)

	holder, ready := s.hold("orders-db"), make(chan error, 1)
	install := s.Command(s.Context(), helm, "install", "hold", chart, "--wait=watcher", "--namespace="+s.Namespace)
	go func() {
		_, err := rig.Output(install)
		ready <- err
	}()
	s.Await("database-upgrade", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	select {
	case err := <-ready:
		t.Fatalf("the wait ended while the claim was queued: %v", err)
	case <-time.After(2 * time.Second):
	}
	s.Delete(holder)
	s.Must(<-ready)

	// Flux applies the claim again at every interval.
	token := s.Await("database-upgrade", v1alpha1.Held).Status.FencingToken
	s.MustKubectl(s.Sample(claim), "apply", "--server-side", "--force-conflicts", "--field-manager=kustomize-controller", "--filename=-")
	if again := s.Await("database-upgrade", v1alpha1.Held).Status.FencingToken; again != token {
		t.Errorf("applying the claim again changed its token from %d to %d", token, again)
	}
}

func TestSampleForArgoCDIsHealthyOnlyWhileHeld(t *testing.T) {
	s := newPodScene(t)
	var settings corev1.ConfigMap
	s.Must(yaml.Unmarshal([]byte(s.Sample("argocd/health.yaml")), &settings))
	is := func(claim client.Object, status, message string) {
		t.Helper()
		health, err := argoHealth(settings.Data["resource.customizations.health.dlock.io_DistributedLock"], claim)
		s.Must(err)
		s.Must(mentions(health, status+": ", message))
	}

	holder := s.hold("orders-db")
	hook := &unstructured.Unstructured{}
	s.Must(yaml.Unmarshal([]byte(s.Sample("argocd/sync-lock.yaml")), hook))
	s.Create(hook)
	is(hook, "Progressing", "waiting for the dlock operator")
	is(s.Await(hook.GetName(), v1alpha1.Waiting, v1alpha1.ReasonQueued), "Progressing", holder.Name)

	s.Claim("late", v1alpha1.DistributedLockSpec{Key: "orders-db", WaitTimeout: seconds(0)})
	is(s.Await("late", v1alpha1.Failed), "Degraded", "waitTimeout")

	s.Delete(holder)
	held := s.Await(hook.GetName(), v1alpha1.Held)
	is(held, "Healthy", "held until")
	copied := held.DeepCopy()
	copied.UID = "restored-from-a-backup"
	is(copied, "Progressing", "")

	s.Patch(held, func() { held.Spec.TTL = seconds(1) })
	is(s.Await(hook.GetName(), v1alpha1.Released), "Degraded", "ttl")
}

// argoHealth runs a health check in the interpreter that Argo CD uses, with no
// library but the base one, and returns "status: message".
func argoHealth(script string, object client.Object) (string, error) {
	var fields map[string]any
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, &fields)
	}
	if err != nil {
		return "", err
	}
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	state.SetGlobal("obj", luaValue(state, fields))
	if err := state.DoString(script); err != nil {
		return "", err
	}
	health := state.Get(-1)
	return fmt.Sprint(state.GetField(health, "status"), ": ", state.GetField(health, "message")), nil
}

func luaValue(state *lua.LState, decoded any) lua.LValue {
	table := state.NewTable()
	switch value := decoded.(type) {
	case nil:
		return lua.LNil
	case bool:
		return lua.LBool(value)
	case float64:
		return lua.LNumber(value)
	case string:
		return lua.LString(value)
	case []any:
		for _, item := range value {
			table.Append(luaValue(state, item))
		}
	case map[string]any:
		for name, field := range value {
			table.RawSetString(name, luaValue(state, field))
		}
	}
	return table
}
