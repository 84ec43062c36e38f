package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/pods/request"
	"github.com/dlock-io/dlock/test/rig"
)

func TestWaitingPodShowsItsKeyAndTheHolder(t *testing.T) {
	s := newPodScene(t)
	node := s.Node()
	first := s.Pod("first", rig.Asking("orders-db"))
	s.Run(first, node)
	second := s.Pod("second", rig.Asking("orders-db"))
	s.awaitKey(second, "orders-db", v1alpha1.Waiting)
	third := s.Pod("third", rig.Asking("orders-db"))
	heldBy := func(holder string) {
		s.awaitPod(third, "told of "+holder, func(p *corev1.Pod) bool { return strings.Contains(p.Status.Message, "held by "+holder) })
	}

	heldBy("pod/first")
	s.awaitEvent(third, `waiting for the lock "orders-db", held by pod/first`)
	s.Must(mentions(s.MustKubectl("", "get", "pod", "third"), "WaitingFor:orders-db"))
	s.Must(mentions(s.MustKubectl("", "describe", "pod", "third"), `waiting for the lock "orders-db", held by pod/first`))

	s.Must(s.ExitPod(s.Context(), first, 0))
	s.Run(second, node)
	heldBy("pod/second")
	s.Finish(second, 1)
	s.awaitTokens(third, s.awaitKey(third, "orders-db", v1alpha1.Held))
	if third.Status.Reason != "" || third.Status.Message != "" {
		t.Errorf("the holder still says %s: %s", third.Status.Reason, third.Status.Message)
	}
}

func TestPodTakesItsKeysOneByOneInSortedOrder(t *testing.T) {
	s := newPodScene(t)
	blocker := s.hold("b")
	pod := s.Pod("pod", rig.Asking("c, a,\nb"))
	a := s.awaitKey(pod, "a", v1alpha1.Held)
	s.awaitKey(pod, "b", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	s.awaitPod(pod, "waiting for b", func(p *corev1.Pod) bool { return p.Status.Reason == "WaitingFor:b" && request.HasGate(p) })
	if claims := s.claimsOf(pod); len(claims) != 2 {
		t.Errorf("the pod has %d claims while it waits for its second key", len(claims))
	}

	s.Delete(blocker)
	s.awaitTokens(pod, s.awaitKey(pod, "c", v1alpha1.Held), a, s.awaitKey(pod, "b", v1alpha1.Held))

	s.Delete(pod)
	for _, c := range s.claimsOf(pod) {
		s.AwaitGone(&c)
	}
}

func TestPodsClaimHasItsOptionsAndNothingElseOfIt(t *testing.T) {
	s := newPodScene(t)
	ana, err := cluster.As(s.Context(), "ana", s.Namespace, "edit")
	s.Must(err)
	pod := rig.NewPod(s.Namespace, "pod", rig.Asking("k", "mode", "shared", "max-holders", "3", "priority", "7",
		"description", "schema change", "wait-timeout", "10m", "max-hold", "1h", "requested-by", "somebody-else"))
	pod.Labels = map[string]string{"app.kubernetes.io/instance": "shop"}
	pod.Annotations["argocd.argoproj.io/tracking-id"] = "shop:/Pod:shop/pod"
	pod.OwnerReferences = ownedBy("batch/v1", "Job", "migrate")
	s.Must(ana.Client.Create(s.Context(), pod))

	got := s.awaitKey(pod, "k", v1alpha1.Held)
	want := v1alpha1.DistributedLockSpec{
		Key: "k", Backend: "default", Mode: v1alpha1.Shared, MaxHolders: 3, Priority: 7, Description: "schema change",
		WaitTimeout: v1alpha1.NewDuration(10 * time.Minute), TTL: v1alpha1.NewDuration(time.Hour), Holder: &v1alpha1.Holder{Pod: "pod"},
	}
	annotations := map[string]string{"dlock.io/gated": "true", "dlock.io/pod-uid": string(pod.UID), "dlock.io/requested-by": "ana (for Job/migrate)"}
	if diff := cmp.Diff(want, got.Spec) + cmp.Diff(annotations, got.Annotations) +
		cmp.Diff(map[string]string{v1alpha1.AnnotationGated: "true"}, got.Labels); diff != "" || !got.Finalized() {
		t.Errorf("the claim has the labels %v and finalizers %v, and (-want +got):\n%s", got.Labels, got.Finalizers, diff)
	}
}

func TestLiftingTheGateChangesNothingElseAndARefusalShowsOnThePod(t *testing.T) {
	s := newPodScene(t)
	blocker := s.hold("k")
	pod := s.Pod("pod", rig.Asking("k"), func(p *corev1.Pod) {
		p.Labels = map[string]string{"frozen": s.Namespace}
		p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
		p.Spec.Tolerations = []corev1.Toleration{{Key: "spot", Operator: corev1.TolerationOpExists}}
	})
	want := pod.Spec.DeepCopy()
	want.SchedulingGates = slices.DeleteFunc(want.SchedulingGates, request.IsGate)

	rule := admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}}
	s.Create(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			ObjectSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{
				RuleWithOperations: admissionv1.RuleWithOperations{Rule: rule, Operations: []admissionv1.OperationType{admissionv1.Update}},
			}},
		},
		Validations: []admissionv1.Validation{{Expression: "!has(object.metadata.labels)", Message: "this pod is frozen"}},
	}})
	s.Create(&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: s.Namespace, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	s.Eventually(func() error {
		return mentions(fmt.Sprint(s.Client.Patch(s.T.Context(), pod, client.MergeFrom(pod), client.DryRunAll)), "this pod is frozen")
	})

	s.Delete(blocker)
	s.awaitEvent(pod, "this pod is frozen")
	s.Patch(pod, func() { pod.Labels = nil })
	s.awaitTokens(pod, s.awaitKey(pod, "k", v1alpha1.Held))
	if diff := cmp.Diff(*want, pod.Spec); diff != "" {
		t.Errorf("the pod's spec (-want +got):\n%s", diff)
	}
}

func TestPodThatEndsBetweenTwoKeysFreesTheFirst(t *testing.T) {
	t.Parallel()
	breakKey := func(key, how string, phase v1alpha1.Phase) func(podScene, *corev1.Pod) {
		return func(s podScene, pod *corev1.Pod) {
			s.Must(s.annotateAs(s.User, s.awaitKey(pod, key, phase), map[string]string{how: "stuck"}))
		}
	}
	for name, end := range map[string]func(podScene, *corev1.Pod){
		// As the Job controller does when the Job's deadline passes. Its finalizer keeps the pod.
		"deleted":            func(s podScene, pod *corev1.Pod) { s.Delete(pod) },
		"first broken":       breakKey("a", v1alpha1.AnnotationBreak, v1alpha1.Held),
		"first force-broken": breakKey("a", v1alpha1.AnnotationBreakForce, v1alpha1.Held),
		"second broken":      breakKey("b", v1alpha1.AnnotationBreak, v1alpha1.Waiting),
		"first claim removed": func(s podScene, pod *corev1.Pod) {
			c := s.awaitKey(pod, "a", v1alpha1.Held)
			s.Delete(c)
			s.Patch(c, func() { c.Finalizers = nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newPodScene(t)
			blocker := s.hold("b")
			pod := s.Pod("pod", rig.Asking("a,b"), func(p *corev1.Pod) { p.Finalizers = []string{"batch.kubernetes.io/job-tracking"} })
			s.awaitKey(pod, "b", v1alpha1.Waiting)

			end(s, pod)
			s.hold("a")
			s.Delete(blocker)
			s.Claim("next", v1alpha1.DistributedLockSpec{Key: "b"})
			s.Await("next", v1alpha1.Held)
			s.awaitPod(pod, "ended behind its gate", func(p *corev1.Pod) bool {
				return request.HasGate(p) && (p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed)
			})
		})
	}
}

func TestPodAsksAgainWhenItsWaitingClaimIsDeleted(t *testing.T) {
	s := newPodScene(t)
	blocker := s.hold("k")
	pod := s.Pod("pod", rig.Asking("k"))
	s.Delete(s.awaitKey(pod, "k", v1alpha1.Waiting))
	s.Delete(blocker)
	s.Must(s.AwaitUngated(s.Context(), pod))
	s.awaitTokens(pod, s.awaitKey(pod, "k", v1alpha1.Held))
}

func TestRestoredPodWaitsAgain(t *testing.T) {
	t.Parallel()
	for _, withStatus := range []bool{false, true} {
		t.Run(fmt.Sprint("with status ", withStatus), func(t *testing.T) {
			s := newPodScene(t)
			original := s.Pod("pod", rig.Asking("k", "max-hold", "1h"))
			s.Run(original, s.Node())
			old := s.awaitKey(original, "k", v1alpha1.Held)
			pod, claim := original.DeepCopy(), old.DeepCopy()
			s.Finish(original, 0)
			s.Must(s.RemovePod(s.Context(), original))
			s.AwaitGone(old.DeepCopy())
			blocker := s.hold("k")

			pod.UID, pod.ResourceVersion, claim.UID, claim.ResourceVersion = "", "", "", ""
			s.Create(pod)
			s.Create(claim)
			if _, copied := pod.Annotations[v1alpha1.AnnotationTokens]; copied || !request.HasGate(pod) || len(pod.Spec.Containers[0].Env) != 2 {
				t.Fatalf("the restored pod has the annotations %v and the spec %+v", pod.Annotations, pod.Spec)
			}
			if withStatus {
				claim.Status = old.Status
				s.Must(s.Client.Status().Patch(s.Context(), claim, client.MergeFrom(&v1alpha1.DistributedLock{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec})))
			}
			if s.Await(claim.Name, v1alpha1.Failed, v1alpha1.ReasonBroken).Gated() {
				t.Error("the restored claim could get a pod deleted")
			}
			s.awaitKey(pod, "k", v1alpha1.Waiting, v1alpha1.ReasonQueued)

			s.Delete(blocker)
			granted := s.awaitKey(pod, "k", v1alpha1.Held)
			s.awaitTokens(pod, granted)
			if granted.Status.FencingToken <= blocker.Status.FencingToken {
				t.Errorf("the token %d is not above %d", granted.Status.FencingToken, blocker.Status.FencingToken)
			}
		})
	}
}
