package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
)

func TestOnlyAnImagePullExcusesAPodWithNoSandbox(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		event string
		age   time.Duration
		stuck bool
	}{
		"a slow pull":               {event: "Pulling"},
		"a volume will not mount":   {event: "FailedMount", stuck: true},
		"a pull before it was lost": {event: "Pulling", age: time.Minute, stuck: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newPodScene(t)
			pod := s.Pod("pod", rig.Asking("k"), func(p *corev1.Pod) { p.OwnerReferences = ownedBy("apps/v1", "ReplicaSet", "web") })
			s.Must(s.AwaitUngated(s.Context(), pod))
			s.Must(s.BindPod(s.Context(), pod, s.Node()))
			now := metav1.Now()
			event := &corev1.Event{
				ObjectMeta:     metav1.ObjectMeta{Namespace: s.Namespace, Name: "kubelet"},
				InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: s.Namespace, Name: pod.Name, UID: pod.UID},
				Reason:         test.event, LastTimestamp: metav1.NewTime(now.Add(-test.age)),
			}
			s.Create(event)
			s.Must(s.ReportPod(s.Context(), pod, func(status *corev1.PodStatus) {
				status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse, LastTransitionTime: now}}
			}))
			claim := s.awaitKey(pod, "k", v1alpha1.Held)
			s.Claim("fix", claimSpec{Key: "k"})
			if test.stuck {
				s.Await(claim.Name, v1alpha1.Stopping, v1alpha1.ReasonPodStuck)
				return
			}
			s.Stays(7*stuckAfter, claim.Name, v1alpha1.Held)
		})
	}
}

func onlyNamespace(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: name}}
}

func podDeletions() admissionv1.RuleWithOperations {
	rule := admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}}
	return admissionv1.RuleWithOperations{Rule: rule, Operations: []admissionv1.OperationType{admissionv1.Delete}}
}

// protect has an admission policy refuse to delete the pods of pod's namespace.
func (s podScene) protect(pod *corev1.Pod) {
	s.T.Helper()
	s.Create(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: onlyNamespace(s.Namespace),
			ResourceRules:     []admissionv1.NamedRuleWithOperations{{RuleWithOperations: podDeletions()}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "this pod is protected"}},
	}})
	s.Create(&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: s.Namespace, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	s.Eventually(func() error {
		return mentions(fmt.Sprint(s.Client.Delete(s.T.Context(), pod, client.DryRunAll)), "this pod is protected")
	})
}

func TestOnlyForceFreesAHolderWhosePodMayNotBeDeleted(t *testing.T) {
	s := newPodScene(t)
	pod := s.Pod("pod", rig.Asking("k"))
	s.Run(pod, s.Node())
	claim := s.awaitKey(pod, "k", v1alpha1.Held)
	s.protect(pod)
	s.Claim("next", claimSpec{Key: "k"})

	s.Must(s.annotateAs(s.User, claim, map[string]string{v1alpha1.AnnotationBreak: "it hangs"}))
	s.Eventually(func() error {
		return mentions(s.Await(claim.Name, v1alpha1.Stopping).Message(), "this pod is protected", "--force")
	})
	s.Stays(time.Second, "next", v1alpha1.Waiting)

	s.Must(s.annotateAs(s.User, claim, map[string]string{v1alpha1.AnnotationBreakForce: "it has stopped"}))
	s.Must(mentions(s.Await(claim.Name, v1alpha1.Failed, v1alpha1.ReasonBroken).Message(), "this pod is protected"))
	s.Await("next", v1alpha1.Held)
}

func TestForcedBreakEndsAPodThatMayNotBeDeletedAndHasNoNode(t *testing.T) {
	t.Parallel()
	annotate := func(s podScene, claim *v1alpha1.DistributedLock) {
		s.Must(s.annotateAs(s.User, claim, map[string]string{v1alpha1.AnnotationBreakForce: "it never started"}))
	}
	strip := func(s podScene, claim *v1alpha1.DistributedLock) {
		s.Delete(claim)
		s.Must(s.editAs(s.User, claim, func(c client.Object) { c.SetFinalizers(nil) }))
	}
	for name, test := range map[string]struct {
		gated bool
		force func(podScene, *v1alpha1.DistributedLock)
	}{
		"behind its gate, by annotation":                {true, annotate},
		"behind its gate, by stripping a deleted claim": {true, strip},
		"past its gate": {false, annotate},
	} {
		t.Run(name, func(t *testing.T) {
			s := newPodScene(t)
			blocker := s.hold("b")
			pod := s.Pod("pod", rig.Asking("a, b"))
			s.awaitKey(pod, "b", v1alpha1.Waiting)
			if !test.gated {
				s.Delete(blocker)
				s.Must(s.AwaitUngated(s.Context(), pod))
			}
			s.protect(pod)
			s.Claim("next", claimSpec{Key: "a"})
			test.force(s, s.awaitKey(pod, "a", v1alpha1.Held))
			s.Await("next", v1alpha1.Held)
			s.Must(s.Client.Get(s.Context(), s.Key(pod.Name), pod))
			if pod.Status.Phase != corev1.PodFailed {
				t.Errorf("the key has moved on, and the pod is %s, so it can still start", pod.Status.Phase)
			}
		})
	}
}

func TestForcedBreakDeletesAPodThatIsYetToStartOnItsNodeAndWarns(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	pod := s.Pod("pod", rig.Asking("k"))
	s.Must(s.AwaitUngated(s.Context(), pod))
	s.Must(s.BindPod(s.Context(), pod, s.Node()))
	s.Claim("next", claimSpec{Key: "k"})
	s.run(0, "can still run, or start, without the lock", "break", "k", "--force", "--reason=it never started")
	s.Await("next", v1alpha1.Held)
	s.Must(s.Client.Get(s.Context(), s.Key(pod.Name), pod))
	if !isTerminating(pod) {
		t.Error("the key has moved on, and the pod was not deleted")
	}
}

func TestForcedBreakWaitsWhileAWebhookForDeletionsIsDown(t *testing.T) {
	t.Parallel()
	s := shellIn(cluster, cluster.Scene(t))
	pod := s.Pod("pod", rig.Asking("k"))
	s.Run(pod, s.Node())
	s.Claim("next", claimSpec{Key: "k"})
	down := lockerScene{Scene: s.Scene}.proxy()
	down.Cut()
	policy := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "policy.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
		ClientConfig:      admissionv1.WebhookClientConfig{URL: new("https://" + down.Address())},
		NamespaceSelector: onlyNamespace(s.Namespace), Rules: []admissionv1.RuleWithOperations{podDeletions()},
	}}}
	s.Create(policy)
	s.Eventually(func() error {
		return mentions(fmt.Sprint(s.Client.Delete(t.Context(), pod, client.DryRunAll)), "failed calling webhook")
	})

	s.run(1, "or it cannot delete pod pod", "break", "k", "--force", "--reason=it hangs")
	s.Await("next", v1alpha1.Waiting)
	s.Delete(policy)
	s.Await("next", v1alpha1.Held)
}

func TestAPodThatIsDeletedAfterAllNeedsNoForce(t *testing.T) {
	s := newPodScene(t)
	pod := s.Pod("pod", rig.Asking("k"))
	s.Run(pod, s.Node())
	claim := s.awaitKey(pod, "k", v1alpha1.Held)
	s.protect(pod)
	s.Must(s.annotateAs(s.User, claim, map[string]string{v1alpha1.AnnotationBreak: "it hangs"}))
	advisesForce := func() error { return mentions(s.Await(claim.Name, v1alpha1.Stopping).Message(), "--force") }
	s.Eventually(advisesForce)

	s.Delete(&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})
	s.Eventually(func() error {
		if advisesForce() == nil {
			return errors.New("the claim still advises --force")
		}
		return nil
	})
}
