package node_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/node"
	"github.com/dlock-io/dlock/test/rig"
)

func createJob(s *node.Scene, name string, pods int32, template corev1.PodTemplateSpec) {
	s.Create(&batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       batchv1.JobSpec{Parallelism: &pods, Completions: &pods, BackoffLimit: new(int32(0)), Template: template},
	})
}

func awaitJob(s *node.Scene, name string, outcome batchv1.JobConditionType) {
	s.T.Helper()
	_, err := rig.Await(s.Context(), s.User, s.Key(name), func(job *batchv1.Job) error {
		if !slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == outcome }) {
			return fmt.Errorf("not %s: %+v", outcome, job.Status)
		}
		return nil
	})
	s.Must(err)
}

func TestCronJobsThatShareAKeySkipEachOther(t *testing.T) {
	s := cluster.Scene(t)
	for _, name := range []string{"backup", "report"} {
		cron := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: name}}
		cron.Spec.Schedule, cron.Spec.ConcurrencyPolicy = "* * * * *", batchv1.ForbidConcurrent
		cron.Spec.JobTemplate.Spec.Template = s.Journal.Template(rig.Asking("k", "if-busy", "Skip", "once-per", "Schedule"), node.Work{})
		s.Create(cron)
	}
	t.Parallel() // only now, so that other tests fill the wait for the full minute

	holder := s.AwaitStarted(1)[0].Pod
	s.Eventually(func() error {
		var pods corev1.PodList
		s.Must(s.Client.List(t.Context(), &pods, client.InNamespace(s.Namespace)))
		for _, pod := range pods.Items {
			if pod.Status.Reason == "LockSkipped" && pod.Name[:6] != holder[:6] {
				awaitJob(s, pod.Labels[batchv1.JobNameLabel], batchv1.JobComplete)
				return nil
			}
		}
		return fmt.Errorf("no pod was skipped beside %s", holder)
	})
	if runs := s.Runs(); len(runs) != 1 {
		t.Errorf("more than the holder ran:\n%s", runs)
	}
	for _, claim := range s.Claims() {
		if claim.PodName() == holder && !strings.HasPrefix(claim.Spec.Once.ID, holder[:6]+"@") {
			t.Errorf("the once id of %s is %q, want its CronJob and scheduled time", holder, claim.Spec.Once.ID)
		}
	}
}

func TestJobPodsTakeTurnsWhileTheLeaderIsKilledAndUpgraded(t *testing.T) {
	const pods = 20
	type job struct {
		*node.Scene
		holders int
	}
	var jobs []job
	for _, store := range node.Stores() {
		backend, err := cluster.Backend(store)
		if err != nil {
			t.Fatal(err)
		}
		for holders, work := range map[int]time.Duration{1: 200 * time.Millisecond, 3: 2 * time.Second} {
			s, annotations := cluster.Scene(t), rig.Asking("k", "backend", backend)
			if holders > 1 {
				annotations[v1alpha1.AnnotationMaxHolders] = strconv.Itoa(holders)
			}
			createJob(s, backend, pods, s.Journal.Template(annotations, node.Work{For: work}))
			jobs = append(jobs, job{s, holders})
		}
	}
	last := jobs[len(jobs)-1]
	last.AwaitEnded(1)
	last.Must(cluster.KillLeader(last.Context()))
	last.AwaitStarted(min(len(last.Runs())+last.holders+1, pods)) // so a new leader has granted
	if !slices.ContainsFunc(jobs, func(j job) bool { return len(j.Runs()) < pods }) {
		t.Fatal("the Jobs were over before the upgrade began")
	}
	last.Must(cluster.Upgrade(last.Context()))
	t.Parallel() // only now, when the operator is whole again

	for _, j := range jobs {
		runs := j.AwaitEnded(pods)
		j.Must(runs.Check(j.holders))
		if len(runs) != pods || j.holders > 1 && runs.Peak() == 1 {
			t.Errorf("want %d runs, up to %d together:\n%s", pods, j.holders, runs)
		}
	}
}

func TestPodsAskForTwoKeysInOppositeOrders(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	work := node.Work{For: 200 * time.Millisecond}
	createJob(s, "ab", 2, s.Journal.Template(rig.Asking("a, b"), work))
	createJob(s, "ba", 2, s.Journal.Template(rig.Asking("b, a"), work))
	runs := s.AwaitEnded(4)
	if runs.Peak() > 1 {
		t.Errorf("pods ran together:\n%s", runs)
	}
	for _, run := range runs {
		if want := fmt.Sprintf("%c=%d,%c=", run.Pod[0], run.Token, run.Pod[1]); !strings.HasPrefix(run.Tokens, want) {
			t.Errorf("%s has DLOCK_TOKENS=%s, want it to begin with %s", run.Pod, run.Tokens, want)
		}
	}
	awaitJob(s, "ab", batchv1.JobComplete)
	s.MustKubectl("", "delete", "jobs", "--all")
	s.Eventually(s.NoClaims)
}

func TestJobsDeadlineFreesTheFirstOfTwoKeys(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	s.Claim("blocker", v1alpha1.DistributedLockSpec{Key: "b"})
	s.Await("blocker", v1alpha1.Held)
	createJob(s, "late", 1, s.Journal.Template(rig.Asking("a, b"), node.Work{}))
	s.Eventually(func() error {
		if claims := s.Claims(); len(claims) < 3 {
			return fmt.Errorf("the pod does not wait for its second key: there are %d claims", len(claims))
		}
		return nil
	})
	s.MustKubectl("", "patch", "job", "late", "--patch", `{"spec":{"activeDeadlineSeconds":1}}`)
	awaitJob(s, "late", batchv1.JobFailed)
	s.Claim("next", v1alpha1.DistributedLockSpec{Key: "a"})
	s.Await("next", v1alpha1.Held)
	if runs := s.Runs(); len(runs) > 0 {
		t.Errorf("the pod ran:\n%s", runs)
	}
}

func TestJobWithASidecar(t *testing.T) {
	t.Parallel()
	brief := node.Work{For: 200 * time.Millisecond}
	// start runs a Job whose main container ends beside a sidecar, and queues a pod behind it.
	start := func(t *testing.T, annotations map[string]string, native bool) (s *node.Scene, holder string) {
		t.Parallel()
		s = cluster.Scene(t)
		template, sidecar := s.Journal.Template(annotations, node.Work{}), s.Journal.Container("sidecar", node.Work{Linger: 2 * time.Second})
		if native {
			sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			template.Spec.InitContainers = []corev1.Container{sidecar}
		} else {
			template.Spec.Containers = append(template.Spec.Containers, sidecar)
		}
		createJob(s, "job", 1, template)
		holder = s.AwaitStarted(2)[0].Pod
		s.Pod("next", rig.Asking("k"), brief)
		s.Finish(holder, "main", 0)
		return s, holder
	}
	afterSidecar := func(s *node.Scene) {
		if runs := s.AwaitEnded(3); !runs.Of("sidecar")[0].Before(runs[2]) {
			s.T.Errorf("the next pod ran beside the sidecar:\n%s", runs)
		}
	}

	t.Run("a native one is waited for", func(t *testing.T) {
		s, _ := start(t, rig.Asking("k"), true)
		afterSidecar(s)
	})
	t.Run("an ordinary one keeps the lock", func(t *testing.T) {
		s, holder := start(t, rig.Asking("k"), false)
		s.AwaitEnded(1)
		time.Sleep(4 * time.Second) // time for the next pod to start, if it wrongly could
		s.Finish(holder, "sidecar", 0)
		afterSidecar(s)
	})
	t.Run("unless the pod releases on its main container", func(t *testing.T) {
		s, _ := start(t, rig.Asking("k", "release-on", "container/main"), false)
		runs := s.AwaitEnded(2)
		s.Must(runs.Of("main").Check(1))
		if runs.Of("sidecar")[0].Ended {
			t.Errorf("the sidecar ended:\n%s", runs)
		}
	})
}
