package e2e

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

func isTerminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

func TestSkipEndsAPodOnlyIfItsKeyIsTaken(t *testing.T) {
	s := newPodScene(t)
	s.Run(s.Pod("first", rig.Asking("b", "if-busy", "Skip")), s.Node())
	skipped := s.Pod("second", rig.Asking("a,b", "if-busy", "skip"))
	s.awaitUnrun(skipped, corev1.PodSucceeded, "LockSkipped")
	s.Must(mentions(s.MustKubectl("", "get", "pod", "second"), "LockSkipped"))
	s.hold("a")

	var stranded []*corev1.Pod
	for _, name := range []string{"third", "fourth"} {
		stranded = append(stranded, s.Pod(name, rig.Asking("b", "if-busy", "Skip", "backend", "missing")))
	}
	for _, pod := range stranded {
		s.awaitPod(pod, "waiting for its backend", func(p *corev1.Pod) bool {
			return p.Status.Phase == corev1.PodPending && mentions(p.Status.Message, "waiting for the lock", "missing") == nil
		})
	}
}

func TestPodThatTimesOutFailsWithoutRunning(t *testing.T) {
	s := newPodScene(t)
	s.hold("b")
	patient, hasty := s.Pod("patient", rig.Asking("a,b", "wait-timeout", "2s")), s.Pod("hasty", rig.Asking("b", "wait-timeout", "0s"))
	s.awaitUnrun(hasty, corev1.PodFailed, "LockTimedOut")
	s.awaitUnrun(patient, corev1.PodFailed, "LockTimedOut")
	s.awaitEvent(patient, `dlock did not run the pod: the claim on "b"`)
	s.Must(mentions(s.MustKubectl("", "get", "pod", "patient"), "LockTimedOut"))
	s.hold("a")
	s.Must(s.AwaitUngated(s.Context(), s.Pod("lucky", rig.Asking("free", "wait-timeout", "0s"))))
}

func TestMaxHoldStopsThePodBeforeTheLockMovesOn(t *testing.T) {
	s := newPodScene(t)
	unbound := s.Pod("unbound", rig.Asking("other", "max-hold", "1s"), func(p *corev1.Pod) { p.Finalizers = []string{batchv1.JobTrackingFinalizer} })
	s.awaitPod(unbound, "stopped", func(p *corev1.Pod) bool { return isTerminating(p) || p.Status.Reason == "LockExpired" })

	pod := s.Pod("pod", rig.Asking("k", "max-hold", "1h"))
	s.Run(pod, s.Node())
	s.Claim("next", v1alpha1.DistributedLockSpec{Key: "k"})
	// A short max-hold from the start would race with the pod's binding.
	s.Must(s.editAs(cluster.OperatorUser, s.awaitKey(pod, "k", v1alpha1.Held), func(c client.Object) {
		c.(*v1alpha1.DistributedLock).Spec.TTL = v1alpha1.NewDuration(time.Second)
	}))
	s.awaitPod(pod, "terminating", isTerminating)
	s.awaitKey(pod, "k", v1alpha1.Stopping)
	s.Stays(500*time.Millisecond, "next", v1alpha1.Waiting)
	s.Finish(pod, 143)
	s.Await("next", v1alpha1.Held)
}

func TestRejectedPodFailsUnlessItWouldBeReplacedWithoutEnd(t *testing.T) {
	s := newPodScene(t)
	store, err := servers.StartRedis(s.Context(), servers.RedisOptions{Topology: "Redlock"})
	s.Must(err)
	t.Cleanup(store.Stop)
	spec := rig.RedisSpec(store.Addresses()...)
	spec.Redis.Topology = v1alpha1.RedisRedlock
	shared := rig.Asking("k", "backend", s.Backend(spec), "mode", "Shared")

	s.awaitUnrun(s.Pod("bare", shared), corev1.PodFailed, "LockRejected")
	s.awaitUnrun(s.Pod("replica", shared, func(p *corev1.Pod) {
		p.Spec.RestartPolicy, p.OwnerReferences = corev1.RestartPolicyAlways, ownedBy("apps/v1", "ReplicaSet", "web")
	}), corev1.PodPending, "LockRejected")
}

func TestStuckPodMakesWayForAWaiter(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		state                  string
		owned, wanted, deleted bool
	}{
		"a bad image":   {state: "ImagePullBackOff", owned: true, wanted: true, deleted: true},
		"a crash loop":  {state: "CrashLoopBackOff", owned: true, wanted: true, deleted: true},
		"a slow pull":   {state: "ContainerCreating", owned: true, wanted: true},
		"no controller": {state: "ImagePullBackOff", wanted: true},
		"no waiter":     {state: "ImagePullBackOff", owned: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newPodScene(t)
			pod := s.Pod("pod", rig.Asking("k"), func(p *corev1.Pod) {
				if p.Spec.RestartPolicy = corev1.RestartPolicyAlways; test.owned {
					p.OwnerReferences = ownedBy("apps/v1", "ReplicaSet", "web")
				}
			})
			s.Must(s.AwaitUngated(s.Context(), pod))
			s.Must(s.BindPod(s.Context(), pod, s.Node()))
			s.Must(s.ReportPod(s.Context(), pod, func(status *corev1.PodStatus) {
				state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: test.state}}
				status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: state}}
			}))
			claim := s.awaitKey(pod, "k", v1alpha1.Held)
			if test.wanted {
				s.Claim("fix", v1alpha1.DistributedLockSpec{Key: "k"})
			}
			if !test.deleted {
				s.Stays(stuckAfter+time.Second, claim.Name, v1alpha1.Held)
				return
			}
			s.awaitPod(pod, "terminating", isTerminating)
			s.Await(claim.Name, v1alpha1.Stopping, v1alpha1.ReasonPodStuck)
			s.Finish(pod, 137)
			s.Await("fix", v1alpha1.Held)
		})
	}
}

func TestPodReleasesAtThePointThatItChose(t *testing.T) {
	t.Parallel()
	for point, reach := range map[string]func(*corev1.PodStatus){
		"Initialized": func(status *corev1.PodStatus) {
			status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}}
		},
		"Ready": func(status *corev1.PodStatus) {
			status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		},
		"container/init": func(status *corev1.PodStatus) {
			status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "init", State: rig.Exited(0)}}
		},
	} {
		t.Run(point, func(t *testing.T) {
			s := newPodScene(t)
			pod := s.Pod("pod", rig.Asking("k", "release-on", point), func(p *corev1.Pod) {
				p.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "busybox"}}
				p.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
			})
			held := s.awaitKey(pod, "k", v1alpha1.Held)
			s.awaitTokens(pod, held)
			s.Must(s.BindPod(s.Context(), pod, s.Node()))
			s.Claim("next", v1alpha1.DistributedLockSpec{Key: "k"})
			s.Await("next", v1alpha1.Waiting, v1alpha1.ReasonQueued)

			s.Must(s.ReportPod(s.Context(), pod, reach))
			s.Await("next", v1alpha1.Held)
			s.Delete(s.Await(held.Name, v1alpha1.Released, v1alpha1.ReasonReleasePoint))
			s.AwaitGone(held.DeepCopy())
			s.awaitTokens(pod, held)
			if claims := s.claimsOf(pod); len(claims) > 0 || isTerminating(pod) {
				t.Errorf("after its release point the pod has %d claims, and its deletion time is %v", len(claims), pod.DeletionTimestamp)
			}
		})
	}
}

func TestOnceRunsAPodUntilItHasSucceeded(t *testing.T) {
	s := newPodScene(t)
	node, annotations := s.Node(), rig.Asking("k", "once", "order-1042")
	failure := s.Pod("failure", annotations)
	s.Run(failure, node)
	retry := s.Pod("retry", annotations)
	s.Finish(failure, 1)
	s.Run(retry, node)
	again := s.Pod("again", annotations)
	s.Finish(retry, 0)
	s.awaitUnrun(again, corev1.PodSucceeded, "LockDuplicate")
	s.Run(s.Pod("other", rig.Asking("k", "once", "order-1043")), node)
}

func TestDuplicatePodFailsIfNobodyKnowsHowTheFirstRunDid(t *testing.T) {
	s := newPodScene(t)
	first := s.Claim("first", v1alpha1.DistributedLockSpec{Key: "k", Once: &v1alpha1.Once{ID: "order-1042"}})
	s.Await("first", v1alpha1.Held)
	s.Delete(first)
	s.awaitUnrun(s.Pod("pod", rig.Asking("k", "once", "order-1042")), corev1.PodFailed, "LockDuplicate")
}

func TestOncePerScheduleRunsEachScheduledPodOnce(t *testing.T) {
	s := newPodScene(t)
	node := s.Node()
	// podOf plays the CronJob and Job controllers.
	podOf := func(name, cronJob, scheduled, index string) *corev1.Pod {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: ownedBy("batch/v1", "CronJob", cronJob)}}
		job.Spec.Template.Spec = rig.NewPod("", "", nil).Spec
		if scheduled != "" {
			job.Annotations = map[string]string{batchv1.CronJobScheduledTimestampAnnotation: scheduled}
		}
		s.Create(job)
		return s.Pod(name, rig.Asking("k", "once-per", "Schedule"), func(p *corev1.Pod) {
			if p.OwnerReferences = ownedBy("batch/v1", "Job", name); index != "" {
				p.Annotations[batchv1.JobCompletionIndexAnnotation] = index
			}
		})
	}
	const noon = "2027-01-04T12:00:00Z"
	run := func(pod *corev1.Pod) {
		s.Run(pod, node)
		s.Finish(pod, 0)
	}
	run(podOf("first", "report", noon, ""))
	run(podOf("later", "report", "2027-01-04T13:00:00Z", ""))
	run(podOf("other-cronjob", "backup", noon, ""))
	run(podOf("index-0", "shards", noon, "0"))
	run(podOf("index-1", "shards", noon, "1"))
	run(podOf("by-hand", "report", "", ""))
	run(podOf("by-hand-again", "report", "", ""))
	s.awaitUnrun(podOf("other-time-zone", "report", "2027-01-04T13:00:00+01:00", ""), corev1.PodSucceeded, "LockDuplicate")

	orphan := s.Pod("orphan", rig.Asking("k", "once-per", "Schedule"), func(p *corev1.Pod) { p.OwnerReferences = ownedBy("batch/v1", "Job", "gone") })
	s.awaitEvent(orphan, "the pod's Job, which is gone")
}
