package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/pods/request"
	"github.com/dlock-io/dlock/test/rig"
)

// tenant is a user who has one role in the scene's namespace.
func (s podScene) tenant(name, role string) *rig.User {
	s.T.Helper()
	user, err := cluster.As(s.Context(), name, s.Namespace, role)
	s.Must(err)
	return user
}

func (s podScene) claimAs(user *rig.User, name string, annotations map[string]string, spec v1alpha1.DistributedLockSpec) *v1alpha1.DistributedLock {
	s.T.Helper()
	claim := &v1alpha1.DistributedLock{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name, Annotations: annotations}, Spec: spec}
	s.Must(user.Client.Create(s.Context(), claim))
	return claim
}

func TestTenantCannotForgeATokenOrOpenTheirGate(t *testing.T) {
	s := newPodScene(t)
	ana := s.tenant("ana", "edit")
	s.hold("k")
	pod := rig.NewPod(s.Namespace, "pod", rig.Asking("k", "token", "9", "tokens", "k=9"))
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: v1alpha1.EnvToken, Value: "9"}}
	s.Must(ana.Client.Create(s.Context(), pod))
	if env := pod.Spec.Containers[0].Env; len(pod.Annotations) != 3 || len(env) != 2 || env[0].Value != "" || !request.HasGate(pod) {
		t.Fatalf("the pod has the annotations %v and the spec %+v", pod.Annotations, pod.Spec)
	}
	claim := s.awaitKey(pod, "k", v1alpha1.Waiting)

	s.refused(s.editAs(ana, pod, func(p client.Object) { p.(*corev1.Pod).Spec.SchedulingGates = nil }), "only dlock lifts the gate")
	plain := s.Pod("plain", nil)
	for _, name := range request.Reserved() {
		s.refused(s.annotateAs(ana, pod, map[string]string{name: "9"}), name+" cannot change")
		s.refused(s.annotateAs(ana, plain, map[string]string{name: "9"}), "only dlock writes "+name)
	}
	s.refused(ana.Client.Status().Patch(s.Context(), pod, client.MergeFrom(pod)), "forbidden")
	s.refused(ana.BindPod(s.Context(), pod, "node"), "forbidden")
	s.refused(ana.Client.Status().Patch(s.Context(), claim, client.MergeFrom(claim)), "forbidden")

	s.refused(s.annotateAs(ana, s.claimAs(ana, "own", nil, v1alpha1.DistributedLockSpec{Key: "own"}),
		map[string]string{v1alpha1.AnnotationPodUID: string(pod.UID)}), "only dlock writes dlock.io/pod-uid")
}

func TestTenantCannotBlockAnotherNamespacesKey(t *testing.T) {
	s := newPodScene(t)
	ana, other := s.tenant("ana", "edit"), podScene{cluster.Scene(t)}
	s.claimAs(ana, "hog", nil, v1alpha1.DistributedLockSpec{Key: "k"})
	s.claimAs(ana, "prefixed", nil, v1alpha1.DistributedLockSpec{Key: other.Namespace + "/k"})
	s.Await("hog", v1alpha1.Held)
	s.Await("prefixed", v1alpha1.Held)
	other.hold("k")

	s.refused(ana.Client.Create(s.Context(), rig.NewPod(other.Namespace, "pod", rig.Asking("k"))), "forbidden")
	s.refused(ana.Client.Create(s.Context(), &v1alpha1.DistributedLock{ObjectMeta: metav1.ObjectMeta{Namespace: other.Namespace, Name: "c"}}), "forbidden")
	s.refused(ana.Client.Create(s.Context(), &v1alpha1.LockBackend{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: rig.KubernetesSpec()}), "forbidden")
}

func TestNobodyForgesWhoAskedOrWhoBroke(t *testing.T) {
	s := newPodScene(t)
	ana, bo := s.tenant("ana", "edit"), s.tenant("bo", "dlock-edit")
	forged := map[string]string{v1alpha1.AnnotationRequestedBy: "bo", v1alpha1.AnnotationBrokenBy: "bo"}
	for name, annotations := range map[string]map[string]string{"silent": nil, "forged": forged} {
		claim := s.claimAs(ana, name, annotations, v1alpha1.DistributedLockSpec{Key: name})
		if len(claim.Annotations) != 1 || claim.Annotations[v1alpha1.AnnotationRequestedBy] != "ana" {
			t.Errorf("claim %s has the annotations %v", name, claim.Annotations)
		}
	}

	claim := s.Await("silent", v1alpha1.Held)
	for _, value := range []string{"bo", "-"} {
		s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationRequestedBy: value}), "only dlock writes")
	}
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBrokenBy: "bo"}), "only dlock writes")
	s.refused(s.annotateAs(bo, claim, map[string]string{"dlock.io/brake": "stuck"}), "dlock.io/break,")
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBreak: ""}), "takes the reason")

	s.Must(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBreak: "stuck", v1alpha1.AnnotationBrokenBy: "ana"}))
	if by := s.Await("silent", v1alpha1.Failed, v1alpha1.ReasonBroken).Annotations[v1alpha1.AnnotationBrokenBy]; by != "bo" {
		t.Errorf("the claim was broken by %q, want bo", by)
	}
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBreak: "-"}), "cannot be taken back")
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBrokenBy: "ana"}), "only dlock writes")
}

func TestOnlyAUserWhoMayDeleteAGatedPodCanStopIt(t *testing.T) {
	s := newPodScene(t)
	ana, bo := s.tenant("ana", "edit"), s.tenant("bo", "dlock-edit") // bo may do anything to claims, and nothing to pods
	pod := s.Pod("pod", rig.Asking("k"))
	s.Run(pod, s.Node())
	claim := s.awaitKey(pod, "k", v1alpha1.Held)
	editSpec := func(edit func(*v1alpha1.DistributedLockSpec)) error {
		return s.editAs(bo, claim, func(c client.Object) { edit(&c.(*v1alpha1.DistributedLock).Spec) })
	}
	stripFinalizer := func(c client.Object) { c.SetFinalizers(nil) }

	const mayNot = "bo may not delete that pod"
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBreak: "mine"}), mayNot)
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationBreakForce: "mine"}), mayNot)
	s.refused(s.editAs(bo, claim, stripFinalizer), mayNot)
	s.refused(editSpec(func(spec *v1alpha1.DistributedLockSpec) { spec.WaitTimeout = v1alpha1.NewDuration(0) }), mayNot)
	s.refused(editSpec(func(spec *v1alpha1.DistributedLockSpec) { spec.TTL = v1alpha1.NewDuration(time.Second) }), "cannot change")
	s.refused(s.annotateAs(bo, claim, map[string]string{v1alpha1.AnnotationGated: "-", v1alpha1.AnnotationBreak: "mine"}), "only dlock writes")
	s.Must(editSpec(func(spec *v1alpha1.DistributedLockSpec) { spec.Description = "payments" }))

	// Claims that name the pod, in each way that ends a claim.
	naming := func(key string) v1alpha1.DistributedLockSpec {
		return v1alpha1.DistributedLockSpec{Key: key, Holder: &v1alpha1.Holder{Pod: "pod"}}
	}
	brief, inner := naming("brief"), naming("k")
	brief.TTL, inner.Reenters = v1alpha1.NewDuration(time.Second), claim.Name
	s.claimAs(bo, "brief", nil, brief)
	s.claimAs(bo, "marked", claim.Annotations, naming("marked"))
	for name, spec := range map[string]v1alpha1.DistributedLockSpec{"named": naming("named"), "inner": inner} {
		own := s.claimAs(bo, name, nil, spec)
		s.Await(name, v1alpha1.Held)
		s.refused(s.annotateAs(bo, own, map[string]string{v1alpha1.AnnotationGated: "true"}), "only dlock writes")
		s.Must(s.annotateAs(bo, own, map[string]string{v1alpha1.AnnotationBreakForce: "mine"}))
		s.Await(name, v1alpha1.Failed, v1alpha1.ReasonBroken)
	}
	s.Await("marked", v1alpha1.Failed, v1alpha1.ReasonBroken)
	s.Await("brief", v1alpha1.Released, v1alpha1.ReasonExpired)
	s.Must(bo.Client.Delete(s.Context(), claim))
	s.Stays(500*time.Millisecond, claim.Name, v1alpha1.Held)
	s.awaitPod(pod, "running", func(p *corev1.Pod) bool { return !isTerminating(p) })

	s.Must(s.editAs(ana, claim, stripFinalizer))
	s.awaitPod(pod, "terminating", isTerminating)
	s.Eventually(func() error {
		line := fmt.Sprintf(`"uid":%q,"key":"k","brokenBy":"ana"`, claim.UID)
		if !slices.ContainsFunc(cluster.Operators(), func(o *rig.Operator) bool { return strings.Contains(o.Logs(), line) }) {
			return errors.New("the log does not say who stripped the finalizer")
		}
		return nil
	})
}

func TestPodAnnotatedLaterCannotBeMarkedAsGated(t *testing.T) {
	s := newPodScene(t)
	pod := s.Pod("pod", nil)
	s.Run(pod, s.Node())
	s.Must(s.annotateAs(s.tenant("ana", "edit"), pod, rig.Asking("k", "gated", "true", "requested-by", "bo")))
	claim := s.awaitKey(pod, "k", v1alpha1.Held)
	if by := claim.Annotations[v1alpha1.AnnotationRequestedBy]; claim.Gated() || by != "ana" {
		t.Errorf("the claim has the annotations %v", claim.Annotations)
	}
}
