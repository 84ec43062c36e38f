package node_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/test/node"
	"github.com/dlock-io/dlock/test/rig"
)

func TestLockMovesOnOnlyWhenItsHolderHasStopped(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*node.Scene, *corev1.Pod){
		"exits": func(s *node.Scene, pod *corev1.Pod) { s.Finish(pod.Name, "main", 0) },
		"fails": func(s *node.Scene, pod *corev1.Pod) { s.Finish(pod.Name, "main", 1) },
		"is killed": func(s *node.Scene, pod *corev1.Pod) {
			// The shell that kills dies with the container, so its own result says nothing.
			_, _ = s.Kubectl(s.Context(), "", "exec", "--namespace="+s.Namespace, pod.Name, "--", "sh", "-c", "kill -KILL -1")
		},
		"is evicted": func(s *node.Scene, pod *corev1.Pod) {
			s.Must(s.Client.SubResource("eviction").Create(s.Context(), pod, &policyv1.Eviction{}))
		},
		"is deleted":       func(s *node.Scene, pod *corev1.Pod) { s.Delete(pod) },
		"is force-deleted": func(s *node.Scene, pod *corev1.Pod) { s.Delete(pod, client.GracePeriodSeconds(0)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := cluster.Scene(t)
			// It works on after SIGTERM, for longer than the next pod takes to start.
			holder := s.Pod("holder", rig.Asking("k"), node.Work{Linger: 4 * time.Second}, func(pod *corev1.Pod) {
				pod.Spec.TerminationGracePeriodSeconds = new(int64(6))
				pod.Spec.ShareProcessNamespace = new(true) // as process 1, it could not be killed from inside
			})
			s.AwaitStarted(1)
			next := s.Pod("next", rig.Asking("k"), node.Work{For: time.Second})
			end(s, holder)

			runs := s.AwaitRuns(func(runs node.Runs) bool { return len(runs) == 2 && runs[1].Ended })
			s.Must(runs.Check(1))
			s.Must(client.IgnoreNotFound(s.Client.Delete(s.Context(), holder)))
			s.Delete(next)
			s.Eventually(s.NoClaims)
		})
	}
}
