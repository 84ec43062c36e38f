package watch

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/pods/request"
)

// Pod is what locks need to know of a pod. Every pod in the cluster has one, so it is small.
type Pod struct {
	Namespace, Name string
	UID             types.UID
	Node            string
	// Grace is how many seconds the pod may run on after it is deleted.
	Grace       int64
	Terminating bool
	// Ended says that no container runs and none can start.
	Ended bool
	// Outcome is how the pod ended, where that is known. A pod that never reached a node has Failed.
	Outcome v1alpha1.Outcome
	// Asking is set on a pod with dlock's annotation or gate.
	Asking *Asking
}

// Asking is the rest of what is kept of a pod that asks for a lock.
type Asking struct {
	// Pod has the metadata, the scheduling gates, the node, the restart policy,
	// the phase with its reason and message, and the conditions.
	// It must only be patched, never updated.
	Pod *corev1.Pod
	// AtReleasePoint says that the pod is at its release-on point.
	AtReleasePoint bool
	// Failing says that a container cannot start or, under restartPolicy Always,
	// keeps crashing, or that one of the pod's claims was rejected.
	Failing bool
	// Unplaced says that the pod is past dlock's gate but has no node, or that
	// its node has not set up its volumes and network.
	Unplaced bool
	// SandboxChanged is when, by its node's clock, the pod's volumes and network
	// were last reported to have come or gone.
	SandboxChanged time.Time
}

// NewPod reads a pod.
func NewPod(pod *corev1.Pod) *Pod {
	p := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Node: pod.Spec.NodeName,
		Grace:       max(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0), ptr.Deref(pod.DeletionGracePeriodSeconds, 0)),
		Terminating: pod.DeletionTimestamp != nil,
	}
	p.Ended, p.Outcome = ended(pod)
	_, granted := pod.Annotations[v1alpha1.AnnotationTokens]
	if request.Asks(pod.Annotations) || granted || request.HasGate(pod) {
		p.Asking = &Asking{
			Pod: withoutManagedFields(&corev1.Pod{
				ObjectMeta: pod.ObjectMeta,
				Spec:       corev1.PodSpec{SchedulingGates: pod.Spec.SchedulingGates, NodeName: pod.Spec.NodeName, RestartPolicy: pod.Spec.RestartPolicy},
				Status:     corev1.PodStatus{Phase: pod.Status.Phase, Reason: pod.Status.Reason, Message: pod.Status.Message, Conditions: pod.Status.Conditions},
			}),
			AtReleasePoint: atReleasePoint(pod),
			Failing:        failing(pod),
			Unplaced:       unplaced(pod),
			SandboxChanged: condition(pod, corev1.PodReadyToStartContainers).LastTransitionTime.Time,
		}
	}
	return p
}

// GetObjectMeta names the pod.
func (p *Pod) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID}
}
