package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
)

// runningPod starts a plain pod and then annotates it.
func (s podScene) runningPod(annotations map[string]string) *corev1.Pod {
	s.T.Helper()
	pod := s.Pod("running", nil)
	s.Run(pod, s.Node())
	s.Must(s.annotateAs(s.User, pod, annotations))
	return pod
}

func TestRunningPodAsksAndReleasesByAnnotation(t *testing.T) {
	s := newPodScene(t)
	blocker := s.hold("k")
	pod := s.runningPod(rig.Asking("k", "priority", "1"))
	s.awaitEvent(pod, `waiting for the lock "k", held by hold-k`)
	s.refused(s.annotateAs(s.User, pod, rig.Asking("other")), "remove dlock.io/lock, which releases")
	s.refused(s.annotateAs(s.User, pod, rig.Asking("k", "priority", "-")), "dlock.io/priority cannot change")

	s.Delete(blocker)
	first := s.awaitKey(pod, "k", v1alpha1.Held)
	s.awaitTokens(pod, first)
	if first.Gated() {
		t.Error("the claim could get the pod deleted")
	}

	s.Must(s.annotateAs(s.User, pod, rig.Asking("-")))
	s.Must(s.annotateAs(s.User, pod, rig.Asking("k")))
	s.AwaitGone(first.DeepCopy())
	second := s.awaitKey(pod, "k", v1alpha1.Held)
	s.awaitTokens(pod, second)
	if second.Status.FencingToken <= first.Status.FencingToken {
		t.Errorf("the token %d is not above %d", second.Status.FencingToken, first.Status.FencingToken)
	}

	s.Must(s.annotateAs(s.User, pod, rig.Asking("-")))
	s.hold("k")
	s.awaitPod(pod, "rid of its tokens", func(p *corev1.Pod) bool { return len(p.Annotations) == 1 })
}

func TestRunningPodLearnsOfALossAndIsNotStopped(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(podScene, *v1alpha1.DistributedLock){
		"forced break": func(s podScene, c *v1alpha1.DistributedLock) {
			s.Must(s.annotateAs(s.User, c, map[string]string{v1alpha1.AnnotationBreakForce: "stuck"}))
		},
		"deleted claim": func(s podScene, c *v1alpha1.DistributedLock) { s.Delete(c) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newPodScene(t)
			pod := s.runningPod(rig.Asking("a,b"))
			a, b := s.awaitKey(pod, "a", v1alpha1.Held), s.awaitKey(pod, "b", v1alpha1.Held)
			s.awaitTokens(pod, a, b)

			lose(s, a)
			s.awaitTokens(pod)
			s.awaitEvent(pod, "no longer holds all its keys")
			s.hold("a")
			s.Await(b.Name, v1alpha1.Held)

			s.Must(s.annotateAs(s.User, pod, rig.Asking("-")))
			s.hold("b")
			s.awaitPod(pod, "running", func(p *corev1.Pod) bool { return !isTerminating(p) && p.Status.Phase == corev1.PodRunning })
		})
	}
}

func TestRunningPodThatTimesOutFreesItsOtherKeys(t *testing.T) {
	s := newPodScene(t)
	s.hold("b")
	pod := s.runningPod(rig.Asking("a,b", "wait-timeout", "0s"))
	s.awaitTokens(pod)
	s.awaitEvent(pod, "to ask again, remove dlock.io/lock")
	s.hold("a")
}
