package node_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/node"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

// recipe is a scene for the files of config/samples, whose containers keep no
// journal: each logs a line with its token, works, and logs "done".
type recipe struct{ *node.Scene }

func newRecipe(t *testing.T) recipe {
	t.Parallel()
	return recipe{cluster.Scene(t)}
}

// suspended is the edit of a sample that leaves it to the test to start a CronJob's runs.
func suspended() []string { return []string{"\n  schedule:", "\n  suspend: true\n  schedule:"} }

// hold applies the maintenance hold, with edits.
func (s recipe) hold(edits ...string) *v1alpha1.DistributedLock {
	s.T.Helper()
	s.ApplySample("maintenance-hold.yaml", edits...)
	return s.Await("maintenance", v1alpha1.Held)
}

func (s recipe) awaitQueue(waiters int) {
	s.T.Helper()
	s.Eventually(func() error {
		queued := slices.DeleteFunc(s.Claims(), func(c v1alpha1.DistributedLock) bool { return c.Status.Reason != v1alpha1.ReasonQueued })
		if len(queued) != waiters {
			return fmt.Errorf("%d claims are queued, want %d", len(queued), waiters)
		}
		return nil
	})
}

func (s recipe) pods() []corev1.Pod {
	s.T.Helper()
	var pods corev1.PodList
	s.Must(s.Client.List(s.Context(), &pods, client.InNamespace(s.Namespace)))
	return pods.Items
}

type span struct{ start, end time.Time }

// worked returns when each container of that name worked, by the node's stamps on its log.
func (s recipe) worked(container string) (spans []span) {
	s.T.Helper()
	clientset, err := kubernetes.NewForConfig(s.Config)
	s.Must(err)
	for _, pod := range s.pods() {
		statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		if !slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool { return c.Name == container }) {
			continue
		}
		log, err := clientset.CoreV1().Pods(s.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, Timestamps: true}).DoRaw(s.Context())
		s.Must(err)
		if !strings.Contains(string(log), " with token "+pod.Annotations[v1alpha1.AnnotationToken]+"\n") || !strings.HasSuffix(string(log), " done\n") {
			s.T.Fatalf("%s did not do its work with its token:\n%s", pod.Name, log)
		}
		var work span
		words := strings.Fields(string(log))
		s.Must(work.start.UnmarshalText([]byte(words[0])))
		s.Must(work.end.UnmarshalText([]byte(words[len(words)-2])))
		spans = append(spans, work)
	}
	return spans
}

// held returns when each of the namespace's claims held, once all have ended.
func (s recipe) held() (spans []span) {
	s.T.Helper()
	for _, claim := range s.Claims() {
		status := s.Await(claim.Name, v1alpha1.Released).Status
		spans = append(spans, span{status.AcquiredAt.Time, status.ReleasedAt.Time})
	}
	return spans
}

// requirePeak requires count spans, of which the most at one time is from least to most.
func (s recipe) requirePeak(spans []span, count, least, most int) {
	s.T.Helper()
	peak := 0
	for _, a := range spans {
		beside := slices.DeleteFunc(slices.Clone(spans), func(b span) bool { return b.start.After(a.start) || b.end.Before(a.start) })
		peak = max(peak, len(beside))
	}
	if len(spans) != count || peak < least || peak > most {
		s.T.Errorf("%d of %d were together, want %d to %d of %d: %v", peak, len(spans), least, most, count, spans)
	}
}

// start runs a command beside the test. The function waits for it, and returns its output.
func (s recipe) start(cmd *exec.Cmd) (wait func() string) {
	var output string
	ended := make(chan error, 1)
	go func() {
		var err error
		output, err = rig.Output(cmd)
		ended <- err
	}()
	return func() string {
		s.T.Helper()
		s.Must(<-ended)
		return output
	}
}

// runNow makes a CronJob's Job, as its controller would.
func (s recipe) runNow(cronJob, name string, annotations map[string]string) {
	s.T.Helper()
	var cron batchv1.CronJob
	s.Must(s.Client.Get(s.Context(), s.Key(cronJob), &cron))
	owner := metav1.OwnerReference{APIVersion: "batch/v1", Kind: "CronJob", Name: cron.Name, UID: cron.UID, Controller: new(true)}
	s.Create(&batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       cron.Spec.JobTemplate.Spec,
	})
}

func TestSampleMigrationRunsInOneReplicaAtATime(t *testing.T) {
	s := newRecipe(t)
	s.ApplySample("migration.yaml")
	s.AwaitRollout("deployment/shop")
	s.requirePeak(s.worked("migrate"), 3, 1, 1)
}

func TestSampleCronJobsSkipOrWait(t *testing.T) {
	s := newRecipe(t)
	s.ApplySample("cronjobs.yaml", suspended()...)
	hold := s.hold()
	s.runNow("cleanup", "cleanup-1", nil)
	s.runNow("cleanup", "cleanup-2", nil)
	s.runNow("report", "report-1", nil)
	awaitJob(s.Scene, "report-1", batchv1.JobComplete)
	s.requirePeak(s.worked("report"), 0, 0, 0)

	s.awaitQueue(2)
	s.Delete(hold)
	awaitJob(s.Scene, "cleanup-1", batchv1.JobComplete)
	awaitJob(s.Scene, "cleanup-2", batchv1.JobComplete)
	for _, claim := range s.Claims() {
		if claim.Phase().Holding() {
			s.Await(claim.Name, v1alpha1.Released)
		}
	}
	s.runNow("report", "report-2", nil)
	awaitJob(s.Scene, "report-2", batchv1.JobComplete)
	s.requirePeak(append(s.worked("cleanup"), s.worked("report")...), 3, 1, 1)
}

func TestSampleSemaphoreAdmitsThree(t *testing.T) {
	s := newRecipe(t)
	hold := s.hold()
	s.ApplySample("semaphore.yaml")
	s.awaitQueue(5)
	s.Delete(hold)
	awaitJob(s.Scene, "import", batchv1.JobComplete)
	s.requirePeak(s.worked("import"), 5, 1, 3)
	s.requirePeak(s.held(), 5, 3, 3)
}

func TestSampleBackupsShareAndTheRestoreFollowsAlone(t *testing.T) {
	s := newRecipe(t)
	hold := s.hold()
	s.ApplySample("backup.yaml")
	s.awaitQueue(2)
	s.ApplySample("restore.yaml")
	s.awaitQueue(3)
	s.Delete(hold)
	awaitJob(s.Scene, "backup", batchv1.JobComplete)
	awaitJob(s.Scene, "restore", batchv1.JobComplete)
	s.requirePeak(s.held(), 3, 2, 2)
	for _, backup := range s.worked("backup") {
		s.requirePeak(append(s.worked("restore"), backup), 2, 1, 1)
	}
}

// Two namespaces stand in for the clusters. TestTwoClustersShareAStore in test/e2e has two operators.
func TestSampleCronJobRunsInOneClusterOnly(t *testing.T) {
	s := newRecipe(t)
	name, err := cluster.Backend(node.Etcd)
	s.Must(err)
	etcd, err := s.AwaitBackend(s.Context(), name)
	s.Must(err)
	s.ApplySample("across-clusters/backend.yaml", "etcd.example.com:2379", etcd.Spec.Etcd.Endpoints[0])

	sites := []recipe{s, {cluster.Scene(t)}}
	for _, site := range sites {
		site.MustKubectl("", "label", "namespace", site.Namespace, "example.com/fleet-locks=true")
		site.ApplySample("across-clusters/cronjob.yaml", suspended()...)
	}
	for _, site := range sites {
		site.runNow("invoices", "tonight", map[string]string{batchv1.CronJobScheduledTimestampAnnotation: "2030-01-01T02:00:00Z"})
	}
	var sent []span
	for _, site := range sites {
		awaitJob(site.Scene, "tonight", batchv1.JobComplete)
		sent = append(sent, site.worked("send")...)
	}
	s.requirePeak(sent, 1, 1, 1)
}

func TestSampleHelmHookWaitsForTheLock(t *testing.T) {
	s := newRecipe(t)
	helm, err := servers.Program("helm")
	s.Must(err)
	hold := s.hold()
	wait := s.start(s.Command(s.Context(), helm, "install", "shop", s.SamplePath("helm"), "--namespace="+s.Namespace))
	s.awaitQueue(1)
	s.requirePeak(s.worked("migrate"), 0, 0, 0)
	s.Delete(hold)
	wait()
	s.requirePeak(s.worked("migrate"), 1, 1, 1)
}

func TestSampleDeployScriptHoldsTheLockThroughItsRollout(t *testing.T) {
	s := newRecipe(t)
	s.ApplySample("ci/account.yaml")
	config, err := clientcmd.LoadFromFile(s.Kubeconfig)
	s.Must(err)
	s.Must(clientcmd.ResolveLocalPaths(config))
	current := config.Contexts[config.CurrentContext]
	current.Namespace = s.Namespace
	config.AuthInfos[current.AuthInfo].Impersonate = "system:serviceaccount:" + s.Namespace + ":deployer"
	dir := t.TempDir()
	pipeline := rig.User{Kubeconfig: filepath.Join(dir, "kubeconfig")}
	s.Must(clientcmd.WriteToFile(*config, pipeline.Kubeconfig))
	dlock, err := rig.Binary()
	s.Must(err)
	kubectl, err := servers.Program("kubectl")
	s.Must(err)

	hold := s.hold("key: orders-db", "key: deploy/shop")
	var pipelines []func() string
	for i, version := range []string{"version one", "version two"} {
		manifest := filepath.Join(dir, version+".yaml")
		s.Must(os.WriteFile(manifest, []byte(s.Sample("migration.yaml", "replicas: 3", "replicas: 1", "migrating", version)), 0o600))
		deploy := pipeline.Command(s.Context(), s.SamplePath("ci/deploy.sh"), manifest, "shop")
		deploy.Env = append(deploy.Env, "PATH="+filepath.Dir(dlock)+":"+filepath.Dir(kubectl)+":"+os.Getenv("PATH"))
		pipelines = append(pipelines, s.start(deploy))
		s.awaitQueue(i + 1)
	}
	if deployed := s.MustKubectl("", "get", "deployments", "--output=name"); deployed != "" {
		t.Fatalf("%s was applied without the lock", deployed)
	}
	second := slices.MaxFunc(s.Claims(), func(a, b v1alpha1.DistributedLock) int { return a.Place().Compare(b.Place()) })
	s.Delete(hold)
	s.Await(second.Name, v1alpha1.Held)
	if !slices.ContainsFunc(s.pods(), func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		t.Error("the second pipeline began before the first one's pod ran")
	}
	for _, wait := range pipelines {
		if output := wait(); !strings.Contains(output, "successfully rolled out") {
			t.Errorf("the script did not see its rollout through:\n%s", output)
		}
	}
}

func TestSampleQuotaRefusesClaims(t *testing.T) {
	s := newRecipe(t)
	// The quota controller takes up to half a minute to learn of a new kind, and
	// five minutes to look again at a quota that it saw before that.
	s.Eventually(func() error {
		s.ApplySample("quota.yaml", `"1000"`, `"1"`)
		quota, err := rig.Await(s.Context(), s.User, s.Key("dlock-claims"), func(quota *corev1.ResourceQuota) error {
			if len(quota.Status.Hard) == 0 {
				return errors.New("the quota has no status")
			}
			return nil
		})
		if err != nil || len(quota.Status.Used) > 0 {
			return err
		}
		s.Delete(quota)
		time.Sleep(2 * time.Second)
		return errors.New("claims are not counted yet")
	})
	hold := s.hold()
	const refusal = "exceeded quota: dlock-claims"
	if _, err := s.Kubectl(s.Context(), s.Sample("claim.yaml"), "apply", "--namespace="+s.Namespace, "--filename=-"); err == nil || !strings.Contains(err.Error(), refusal) {
		t.Errorf("a second claim got %v, want %q", err, refusal)
	}

	s.Pod("hasty", rig.Asking("k", "wait-timeout", "1s"), node.Work{})
	_, err := rig.Await(s.Context(), s.User, s.Key("hasty"), func(pod *corev1.Pod) error {
		if pod.Status.Reason != "LockTimedOut" || !strings.Contains(pod.Status.Message, refusal) {
			return fmt.Errorf("the pod has not timed out on the quota: %+v", pod.Status)
		}
		return nil
	})
	s.Must(err)

	// A patient pod is told why it waits, and runs when there is room.
	s.ApplySample("restore.yaml")
	s.Eventually(func() error {
		if events := s.MustKubectl("", "get", "events", "--field-selector=involvedObject.kind=Pod,involvedObject.name!=hasty"); !strings.Contains(events, refusal) {
			return fmt.Errorf("no Event says %q:\n%s", refusal, events)
		}
		return nil
	})
	s.Delete(hold)
	awaitJob(s.Scene, "restore", batchv1.JobComplete)
}
