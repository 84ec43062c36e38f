package webhooks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/pods/request"
)

// mutatePod writes the reserved annotations afresh wherever a request begins
// or ends. In between, validatePod lets nobody change them.
func mutatePod(_ context.Context, r review[corev1.Pod]) (v verdict, err error) {
	asks := request.Asks(r.object.Annotations)
	if r.old != nil && request.Asks(r.old.Annotations) == asks {
		return v, nil
	}
	annotations := without(r.object.Annotations, request.Reserved()...)
	if asks {
		annotations[v1alpha1.AnnotationRequestedBy] = r.user.Username
		if r.old == nil {
			annotations[v1alpha1.AnnotationGated] = "true"
			err = v.gate(r.object)
		} else {
			annotations[v1alpha1.AnnotationRequestID] = r.old.ResourceVersion
		}
	}
	v.set("/metadata/annotations", annotations)
	return v, err
}

// gate holds a new pod back, and gives its containers the token variables. It may run twice.
func (v *verdict) gate(pod *corev1.Pod) error {
	if pod.Spec.NodeName != "" {
		// A pod that is restored or copied carries the node that the scheduler chose for the original.
		if _, copied := pod.Annotations[v1alpha1.AnnotationRequestedBy]; !copied {
			return request.ErrPresetNode
		}
		v.remove("/spec/nodeName")
		v.warnings = []string{"this is a copy of a pod that had a lock, so it waits for the lock again, and its spec.nodeName is dropped"}
	}
	if len(pod.Spec.SchedulingGates) == 0 {
		v.set("/spec/schedulingGates", []corev1.PodSchedulingGate{})
	}
	if !request.HasGate(pod) {
		v.set("/spec/schedulingGates/-", corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
	}
	for i, c := range pod.Spec.InitContainers {
		v.passTokens(fmt.Sprintf("/spec/initContainers/%d/env", i), c.Env)
	}
	for i, c := range pod.Spec.Containers {
		v.passTokens(fmt.Sprintf("/spec/containers/%d/env", i), c.Env)
	}
	return nil
}

// passTokens puts the token variables first, so that the others can refer to them.
func (v *verdict) passTokens(path string, env []corev1.EnvVar) {
	if len(env) == 0 {
		v.set(path, []corev1.EnvVar{})
	}
	for i, variable := range slices.Backward(env) {
		if variable.Name == v1alpha1.EnvToken || variable.Name == v1alpha1.EnvTokens {
			v.remove(fmt.Sprintf("%s/%d", path, i))
		}
	}
	v.set(path+"/0", fromAnnotation(v1alpha1.EnvToken, v1alpha1.AnnotationToken))
	v.set(path+"/1", fromAnnotation(v1alpha1.EnvTokens, v1alpha1.AnnotationTokens))
}

func fromAnnotation(variable, annotation string) corev1.EnvVar {
	field := &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.annotations['" + annotation + "']"}
	return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: field}}
}

// validatePod sees the pod as all mutating webhooks have left it.
func (a *admitter) validatePod(_ context.Context, r review[corev1.Pod]) (verdict, error) {
	switch {
	case r.old == nil:
		return a.validateNewPod(r.object)
	case request.HasGate(r.old) && !request.HasGate(r.object):
		return verdict{}, errors.New("only dlock lifts the gate dlock.io/lock, when the pod holds its keys: " +
			"see who is ahead with dlock status, and free a key with dlock break")
	case request.Asks(r.old.Annotations):
		return verdict{}, validateLiveRequest(r.old, r.object)
	}
	return a.validateRunningPod(r.old, r.object)
}

// nearlyLock lists its misspellings, since a wider net would catch other
// products' names, such as block.io/lock, and block their pods while dlock is down.
var nearlyLock = regexp.MustCompile(`(?i)^(dlocks?([.][a-z]+)?|(dock|dlck|dlok|dloc|dlcok|dolck|ldock|d-lock)[.]io)[./]lock$`)

// refuseNearMiss refuses what was meant to ask for a lock, and would run without
// one. The webhooks' match conditions look for the same mistakes.
func refuseNearMiss(places ...metav1.ObjectMeta) error {
	if slices.ContainsFunc(places, func(place metav1.ObjectMeta) bool { return request.Asks(place.Annotations) }) {
		return nil
	}
	for _, place := range places {
		// kubectl apply drops an annotation that has no value, and leaves only this trace.
		if strings.Contains(place.Annotations[corev1.LastAppliedConfigAnnotation], `"dlock.io/lock":null`) {
			return errors.New("dlock.io/lock has no value: name a key, such as orders-db, or remove the line")
		}
		for name := range place.Labels {
			if nearlyLock.MatchString(name) {
				return fmt.Errorf("the label %s locks nothing: put dlock.io/lock among the pod's annotations", name)
			}
		}
		for name := range place.Annotations {
			if nearlyLock.MatchString(name) {
				return fmt.Errorf("%s is not an annotation of dlock: write dlock.io/lock", name)
			}
		}
	}
	return nil
}

func (a *admitter) validateNewPod(pod *corev1.Pod) (verdict, error) {
	if err := refuseNearMiss(pod.ObjectMeta); err != nil {
		return verdict{}, err
	}
	asked, err := request.Parse(pod.Annotations)
	if err != nil {
		return verdict{}, err
	}
	if !request.HasGate(pod) || !request.WasGated(pod) {
		return verdict{}, errors.New("the pod asks for a lock but was not gated, so it would run without it: " +
			"check that the MutatingWebhookConfiguration dlock is installed, and that no other webhook undoes its changes")
	}
	return a.warn(asked), errors.Join(asked.FitsNew(&pod.Spec), checkScheduled(asked, pod))
}

func validateLiveRequest(old, pod *corev1.Pod) error {
	edits := changed(old.Annotations, pod.Annotations)
	switch {
	case len(edits) == 0:
		return nil
	case request.WasGated(old) || request.HasGate(old):
		if !request.Asks(pod.Annotations) {
			edits[0] = v1alpha1.AnnotationLock
		}
		return fmt.Errorf("%s cannot change on a pod that was created with a lock: delete the pod, and create it as you want it", edits[0])
	case request.Asks(pod.Annotations):
		return fmt.Errorf("%s cannot change while the pod asks for a lock: remove dlock.io/lock, which releases, and annotate the pod again", edits[0])
	}
	return nil
}

// validateRunningPod judges an edit of a pod that has not asked for a lock so far.
func (a *admitter) validateRunningPod(old, pod *corev1.Pod) (verdict, error) {
	if !request.Asks(pod.Annotations) {
		fresh := without(pod.Annotations, slices.Collect(maps.Keys(old.Annotations))...)
		if err := refuseNearMiss(metav1.ObjectMeta{Annotations: fresh}); err != nil {
			return verdict{}, err
		}
		added := slices.DeleteFunc(changed(old.Annotations, pod.Annotations), func(name string) bool {
			return !metav1.HasAnnotation(pod.ObjectMeta, name)
		})
		if len(added) == 0 {
			return verdict{}, nil
		}
		if err := refuseReserved(added); err != nil {
			return verdict{}, err
		}
	}
	asked, err := request.Parse(pod.Annotations)
	if errors.Is(err, request.ErrNoKey) { // the key may come with the next kubectl annotate
		return verdict{warnings: []string{err.Error()}}, nil
	}
	if err != nil {
		return verdict{}, err
	}
	return a.warn(asked), errors.Join(asked.FitsRunning(&pod.Spec), checkScheduled(asked, pod))
}

func refuseReserved(names []string) error {
	for _, name := range names {
		if slices.Contains(request.Reserved(), name) {
			return fmt.Errorf("only dlock writes %s: remove it", name)
		}
	}
	return nil
}

var errNoSchedule = errors.New("dlock.io/once-per: Schedule is for the pods of a CronJob: elsewhere, name the work with dlock.io/once")

func checkScheduled(asked request.Request, pod *corev1.Pod) error {
	if owner := metav1.GetControllerOf(pod); asked.OncePerSchedule && (owner == nil || owner.Kind != "Job") {
		return errNoSchedule
	}
	return nil
}
