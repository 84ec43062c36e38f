package webhooks

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/pods/request"
)

// workload has the fields that matter here of every kind that makes pods from a template.
type workload struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Template    corev1.PodTemplateSpec    `json:"template"`
		JobTemplate *batchv1.JobTemplateSpec  `json:"jobTemplate"`
		Replicas    int32                     `json:"replicas"`
		Strategy    appsv1.DeploymentStrategy `json:"strategy"`
	} `json:"spec"`
}

// validateWorkload refuses now what would otherwise show only as pods that never appear.
func (a *admitter) validateWorkload(_ context.Context, r review[workload]) (verdict, error) {
	spec := &r.object.Spec
	template, path := &spec.Template, "spec.template"
	outer := []metav1.ObjectMeta{r.object.Metadata}
	if job := spec.JobTemplate; job != nil {
		template, path = &job.Spec.Template, "spec.jobTemplate.spec.template"
		outer = append(outer, job.ObjectMeta)
	}
	for _, place := range outer {
		if misplaced := changed(nil, place.Annotations); len(misplaced) > 0 {
			return verdict{}, fmt.Errorf("%s locks nothing on the %s itself: move it to %s.metadata.annotations", misplaced[0], r.object.Kind, path)
		}
	}
	if err := refuseNearMiss(append(outer, template.ObjectMeta)...); err != nil {
		return verdict{}, err
	}
	names := changed(nil, template.Annotations)
	if len(names) == 0 {
		return verdict{}, nil
	}
	asked, err := request.Parse(template.Annotations)
	if err != nil {
		return verdict{}, err
	}
	return a.warn(asked), errors.Join(
		refuseReserved(names), asked.FitsNew(&template.Spec), checkCronJob(asked, spec.JobTemplate), checkRollout(asked, r.object))
}

func checkCronJob(asked request.Request, job *batchv1.JobTemplateSpec) error {
	switch {
	case !asked.OncePerSchedule:
		return nil
	case job == nil:
		return errNoSchedule
	case ptr.Deref(job.Spec.CompletionMode, "") != batchv1.IndexedCompletion &&
		ptr.Deref(job.Spec.Completions, ptr.Deref(job.Spec.Parallelism, 1)) > 1:
		return errors.New("under dlock.io/once-per, all but one pod of each Job would be duplicates: set completionMode: Indexed")
	}
	return nil
}

// checkRollout refuses a Deployment whose new pods would wait for old ones that wait for them.
func checkRollout(asked request.Request, w *workload) error {
	rolling, replicas, holders := w.Spec.Strategy.RollingUpdate, w.Spec.Replicas, asked.Spec.Limit()
	if rolling == nil || asked.ReleaseOn != v1alpha1.ReleaseOnExit || holders == 0 || replicas < holders {
		return nil
	}
	if replicas > holders {
		return fmt.Errorf("a rolling update could never finish, since only %d of the %d replicas can hold the lock: "+
			"set dlock.io/release-on to Initialized or Ready, so that they start in turn and then all run", holders, replicas)
	}
	// As the Deployment controller rounds them. The API server has checked the values.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, int(replicas), true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, int(replicas), false)
	if unavailable == 0 && surge > 0 {
		return errors.New("a rolling update could never finish, since the old pod would keep the lock until the new one runs: " +
			"set spec.strategy to {type: Recreate}, or its maxUnavailable to 1")
	}
	return nil
}
