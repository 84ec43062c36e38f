package rig

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// Asking returns the annotations that ask for keys, with options as name, value, name, value.
func Asking(keys string, options ...string) map[string]string {
	annotations := map[string]string{v1alpha1.AnnotationLock: keys}
	for pair := range slices.Chunk(options, 2) {
		annotations[v1alpha1.AnnotationPrefix+pair[0]] = pair[1]
	}
	return annotations
}

// NewPod describes a pod with one container, main, that is never restarted.
func NewPod(namespace, name string, annotations map[string]string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: annotations},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers:    []corev1.Container{{Name: "main", Image: "busybox"}},
		},
	}
}

// AwaitUngated waits until a pod has no scheduling gate, and refreshes it.
func (u *User) AwaitUngated(ctx context.Context, pod *corev1.Pod) error {
	ungated, err := Await(ctx, u, client.ObjectKeyFromObject(pod), func(pod *corev1.Pod) error {
		if len(pod.Spec.SchedulingGates) > 0 {
			return fmt.Errorf("gated by %v in phase %s: %+v", pod.Spec.SchedulingGates, pod.Status.Phase, pod.Status.Conditions)
		}
		return nil
	})
	if err == nil {
		*pod = *ungated
	}
	return err
}

// BindPod plays the scheduler. The API server refuses a pod that is gated.
func (u *User) BindPod(ctx context.Context, pod *corev1.Pod, node string) error {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}
	return u.Client.SubResource("binding").Create(ctx, pod, binding)
}

// RunPod reports a bound pod as Running and Ready, its init containers done.
func (u *User) RunPod(ctx context.Context, pod *corev1.Pod) error {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	return u.ReportPod(ctx, pod, func(status *corev1.PodStatus) {
		status.Phase, status.StartTime = corev1.PodRunning, new(metav1.Now())
		setContainers(pod, running, running)
		setConditions(status, corev1.ConditionTrue, corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady)
	})
}

// ExitPod reports that a pod's containers have exited. The phase stays as it
// is, as it does for a second on a real node.
func (u *User) ExitPod(ctx context.Context, pod *corev1.Pod, code int32) error {
	return u.ReportPod(ctx, pod, func(*corev1.PodStatus) { exit(pod, code) })
}

// FinishPod is ExitPod, with the phase Succeeded or Failed.
func (u *User) FinishPod(ctx context.Context, pod *corev1.Pod, code int32) error {
	return u.ReportPod(ctx, pod, func(status *corev1.PodStatus) {
		exit(pod, code)
		if status.Phase = corev1.PodSucceeded; code != 0 {
			status.Phase = corev1.PodFailed
		}
	})
}

// RemovePod deletes a pod with no grace: the kubelet's last step for a pod that
// has stopped, and a forced delete for one that has not.
func (u *User) RemovePod(ctx context.Context, pod *corev1.Pod) error {
	return client.IgnoreNotFound(u.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)))
}

// ReportPod plays the kubelet: it patches what change does to the pod's status, and refreshes pod.
func (u *User) ReportPod(ctx context.Context, pod *corev1.Pod, change func(*corev1.PodStatus)) error {
	patch := client.StrategicMergeFrom(pod.DeepCopy())
	change(&pod.Status)
	return u.Client.Status().Patch(ctx, pod, patch)
}

// Exited is the state of a container that has just exited.
func Exited(code int32) corev1.ContainerState {
	state := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Completed", FinishedAt: metav1.Now()}
	if code != 0 {
		state.Reason = "Error"
	}
	return corev1.ContainerState{Terminated: state}
}

func exit(pod *corev1.Pod, code int32) {
	setContainers(pod, Exited(code), Exited(0))
	setConditions(&pod.Status, corev1.ConditionFalse, corev1.ContainersReady, corev1.PodReady)
}

func setContainers(pod *corev1.Pod, main, sidecar corev1.ContainerState) {
	report := func(c corev1.Container, state corev1.ContainerState) corev1.ContainerStatus {
		running := state.Running != nil
		return corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: *state.DeepCopy(), Ready: running, Started: &running}
	}
	pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = nil, nil
	for _, c := range pod.Spec.InitContainers {
		state := Exited(0)
		if ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			state = sidecar
		}
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, report(c, state))
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, report(c, main))
	}
}

func setConditions(status *corev1.PodStatus, value corev1.ConditionStatus, kinds ...corev1.PodConditionType) {
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return slices.Contains(kinds, c.Type) })
	for _, kind := range kinds {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: value, LastTransitionTime: metav1.Now()})
	}
}
