package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/pods/request"
	"github.com/dlock-io/dlock/test/rig"
)

// podScene is a scene for pods that ask by annotation.
type podScene struct{ *rig.Scene }

func newPodScene(t *testing.T) podScene {
	t.Helper()
	t.Parallel()
	return podScene{cluster.Scene(t)}
}

func ownedBy(apiVersion, kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: "owner", Controller: new(true)}}
}

// hold takes a key as a person would.
func (s podScene) hold(key string) *v1alpha1.DistributedLock {
	s.T.Helper()
	s.Claim("hold-"+key, v1alpha1.DistributedLockSpec{Key: key})
	return s.Await("hold-"+key, v1alpha1.Held)
}

// claimsOf lists the claims that the operator made for pod.
func (s podScene) claimsOf(pod *corev1.Pod) []v1alpha1.DistributedLock {
	return slices.DeleteFunc(s.Claims(), func(c v1alpha1.DistributedLock) bool {
		return c.MadeFor() != pod.UID
	})
}

// awaitKey waits until the pod has a claim on key in phase.
func (s podScene) awaitKey(pod *corev1.Pod, key string, phase v1alpha1.Phase, reasons ...v1alpha1.Reason) (found *v1alpha1.DistributedLock) {
	s.T.Helper()
	s.Eventually(func() error {
		for _, c := range s.claimsOf(pod) {
			if c.Spec.Key == key && rig.InPhase(&c, phase, reasons...) == nil {
				found = &c
				return nil
			}
		}
		return fmt.Errorf("pod %s has no claim on %s that is %s %v", pod.Name, key, phase, reasons)
	})
	return found
}

// awaitPod refreshes pod until it is as wanted.
func (s podScene) awaitPod(pod *corev1.Pod, wanted string, is func(*corev1.Pod) bool) {
	s.T.Helper()
	found, err := rig.Await(s.Context(), s.User, client.ObjectKeyFromObject(pod), func(p *corev1.Pod) error {
		if !is(p) {
			return fmt.Errorf("pod %s is not %s: annotations %v, gates %v, status %+v", p.Name, wanted, p.Annotations, p.Spec.SchedulingGates, p.Status)
		}
		return nil
	})
	s.Must(err)
	*pod = *found
}

// awaitUnrun waits until the pod has ended behind its gate.
func (s podScene) awaitUnrun(pod *corev1.Pod, phase corev1.PodPhase, reason string) {
	s.T.Helper()
	s.awaitPod(pod, string(phase)+" as "+reason, func(p *corev1.Pod) bool {
		return p.Status.Phase == phase && p.Status.Reason == reason && request.HasGate(p)
	})
}

// awaitTokens waits until the pod's dlock.io/tokens is there and lists exactly these claims.
func (s podScene) awaitTokens(pod *corev1.Pod, claims ...*v1alpha1.DistributedLock) {
	s.T.Helper()
	var pairs []string
	first := ""
	for _, c := range claims {
		pairs, first = append(pairs, fmt.Sprint(c.Spec.Key, "=", c.Status.FencingToken)), fmt.Sprint(claims[0].Status.FencingToken)
	}
	s.awaitPod(pod, fmt.Sprint("given the tokens ", pairs), func(p *corev1.Pod) bool {
		tokens, told := p.Annotations[v1alpha1.AnnotationTokens]
		return told && tokens == strings.Join(pairs, ",") && p.Annotations[v1alpha1.AnnotationToken] == first && !request.HasGate(p)
	})
}

// awaitEvent waits for an Event about pod whose message contains text.
func (s podScene) awaitEvent(pod *corev1.Pod, text string) {
	s.T.Helper()
	s.Eventually(func() error {
		var events corev1.EventList
		s.Must(s.Client.List(s.T.Context(), &events, client.InNamespace(s.Namespace), client.MatchingFields{"involvedObject.uid": string(pod.UID)}))
		var messages []string
		for _, event := range events.Items {
			messages = append(messages, event.Message)
		}
		return mentions(strings.Join(messages, "\n"), text)
	})
}

// annotateAs merges annotations into object's as user. The value "-" removes one.
func (s podScene) annotateAs(user *rig.User, object client.Object, annotations map[string]string) error {
	return s.editAs(user, object, func(edited client.Object) {
		merged := edited.GetAnnotations()
		if merged == nil {
			merged = map[string]string{}
		}
		for name, value := range annotations {
			if merged[name] = value; value == "-" {
				delete(merged, name)
			}
		}
		edited.SetAnnotations(merged)
	})
}

// editAs patches what edit does to the object's live state, and refreshes object.
func (s podScene) editAs(user *rig.User, object client.Object, edit func(client.Object)) error {
	s.Must(s.Client.Get(s.Context(), client.ObjectKeyFromObject(object), object))
	edited := object.DeepCopyObject().(client.Object)
	edit(edited)
	data, err := client.MergeFrom(object).Data(edited)
	s.Must(err)
	return user.Client.Patch(s.Context(), object, client.RawPatch(client.Merge.Type(), data))
}

// refused requires an error that contains fix.
func (s podScene) refused(err error, fix string) {
	s.T.Helper()
	if err == nil || !strings.Contains(err.Error(), fix) {
		s.T.Errorf("got %v, want a refusal with %q", err, fix)
	}
}

func mentions(output string, texts ...string) error {
	for _, text := range texts {
		if !strings.Contains(output, text) {
			return fmt.Errorf("%q is missing from:\n%s", text, output)
		}
	}
	return nil
}
