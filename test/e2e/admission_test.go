package e2e

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
)

// try asks the API server whether it would create object.
func (s podScene) try(object client.Object) error {
	object.SetNamespace(s.Namespace)
	object.SetName("trial")
	return s.Client.Create(s.Context(), object, client.DryRunAll)
}

// warned returns a scene whose client writes its warnings to said.
func (s podScene) warned(said *strings.Builder) podScene {
	config := rest.CopyConfig(s.Config)
	config.WarningHandler = rest.NewWarningWriter(said, rest.WarningWriterOptions{})
	c, err := client.NewWithWatch(config, client.Options{Scheme: s.Client.Scheme()})
	s.Must(err)
	return podScene{&rig.Scene{User: &rig.User{Client: c}, T: s.T, Namespace: s.Namespace}}
}

func templateWith(annotations map[string]string, restart corev1.RestartPolicy) corev1.PodTemplateSpec {
	pod := rig.NewPod("", "", annotations)
	pod.Labels, pod.Spec.RestartPolicy = map[string]string{"app": "web"}, restart
	return corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
}

func deploymentWith(annotations map[string]string, replicas int32, changes ...func(*appsv1.DeploymentSpec)) *appsv1.Deployment {
	template := templateWith(annotations, corev1.RestartPolicyAlways)
	d := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template}}
	for _, change := range changes {
		change(&d.Spec)
	}
	return d
}

func cronJobWith(annotations map[string]string, changes ...func(*batchv1.JobTemplateSpec)) *batchv1.CronJob {
	c := &batchv1.CronJob{Spec: batchv1.CronJobSpec{Schedule: "@hourly"}}
	c.Spec.JobTemplate.Spec.Template = templateWith(annotations, corev1.RestartPolicyNever)
	for _, change := range changes {
		change(&c.Spec.JobTemplate)
	}
	return c
}

// everyWorkload returns one workload of each kind, with annotations on its pod template.
func everyWorkload(annotations map[string]string) []client.Object {
	d := deploymentWith(annotations, 1, func(spec *appsv1.DeploymentSpec) { spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
	selector, template := d.Spec.Selector, d.Spec.Template
	return []client.Object{
		d,
		&appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Selector: selector, Template: template}},
		&appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}},
		&appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template}},
		&corev1.ReplicationController{Spec: corev1.ReplicationControllerSpec{Template: &template}},
		&batchv1.Job{Spec: batchv1.JobSpec{Template: templateWith(annotations, corev1.RestartPolicyNever)}},
		cronJobWith(annotations),
	}
}

func TestPodThatCouldNotWorkIsRefusedWithTheFix(t *testing.T) {
	s := newPodScene(t)
	always := func(spec *corev1.PodSpec) { spec.RestartPolicy = corev1.RestartPolicyAlways }
	for _, test := range []struct {
		annotations map[string]string
		change      func(*corev1.PodSpec)
		fix         string
	}{
		{rig.Asking("k", "wait_timeout", "1m"), nil, "write dlock.io/wait-timeout"},
		{map[string]string{"DLock.io/lock": "k"}, nil, "write dlock.io/lock"},
		{map[string]string{"dlock.io/backend": "default"}, nil, "dlock.io/lock is missing"},
		{nil, func(spec *corev1.PodSpec) {
			spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
		}, "dlock.io/lock is missing"},
		{rig.Asking(""), nil, "name a key"},
		{rig.Asking("k", "ttl", "1m"), nil, "use dlock.io/max-hold"},
		{rig.Asking("k", "max-hold", "7d"), nil, "168h for 7 days"},
		{rig.Asking("k"), func(spec *corev1.PodSpec) { spec.NodeName = "node" }, "use a nodeSelector"},
		{rig.Asking("k", "if-busy", "Skip"), always, "Skip is for a pod that runs to an end"},
		{rig.Asking("k", "once", "x"), always, "dlock.io/once is for a pod that runs to an end"},
		{rig.Asking("k", "wait-timeout", "1m"), always, "or use a Job"},
		{rig.Asking("k", "release-on", "Initialized"), nil, "has no init container"},
		{rig.Asking("k", "release-on", "Ready"), nil, "add a readinessProbe"},
		{rig.Asking("k", "release-on", "container/mian"), nil, "use one of main"},
		{rig.Asking("k", "once-per", "Schedule"), nil, "is for the pods of a CronJob"},
	} {
		pod := rig.NewPod("", "", test.annotations)
		if test.change != nil {
			test.change(&pod.Spec)
		}
		s.refused(s.try(pod), test.fix)
	}

	plain := s.Pod("plain", nil)
	s.refused(s.annotateAs(s.User, plain, rig.Asking("k", "max-hold", "1m")), "never ends a pod that was annotated after its creation")
	s.refused(s.annotateAs(s.User, plain, rig.Asking("k", "if-busy", "Skip")), "never ends a pod that was annotated after its creation")
	s.refused(s.annotateAs(s.User, plain, map[string]string{"dlock.io/lok": "k"}), "use one of")
	s.refused(s.annotateAs(s.User, plain, map[string]string{"dock.io/lock": "k"}), "write dlock.io/lock")

	gated := s.Pod("gated", rig.Asking("k"))
	for _, edit := range []map[string]string{rig.Asking("-"), rig.Asking("other"), rig.Asking("k", "release-on", "container/main")} {
		s.refused(s.annotateAs(s.User, gated, edit), "delete the pod, and create it as you want it")
	}
	s.Must(s.annotateAs(s.User, gated, map[string]string{"team": "payments"}))
}

func TestWorkloadIsCheckedWhenApplied(t *testing.T) {
	s := newPodScene(t)
	for _, workload := range everyWorkload(rig.Asking("k")) {
		s.Must(s.try(workload))
	}
	for _, workload := range everyWorkload(rig.Asking("k", "mode", "read")) {
		s.refused(s.try(workload), "write Exclusive or Shared")
	}
	for _, workload := range everyWorkload(nil) {
		workload.SetAnnotations(rig.Asking("k"))
		s.refused(s.try(workload), "spec.template.metadata.annotations")
	}
	s.refused(s.try(cronJobWith(nil, func(job *batchv1.JobTemplateSpec) { job.Annotations = rig.Asking("k") })),
		"move it to spec.jobTemplate.spec.template.metadata.annotations")
	s.refused(s.try(cronJobWith(nil, func(job *batchv1.JobTemplateSpec) { job.Labels = rig.Asking("k") })), "among the pod's annotations")
	s.refused(s.try(cronJobWith(rig.Asking("k", "tokens", "k=1"))), "only dlock writes dlock.io/tokens")
	s.refused(s.try(cronJobWith(rig.Asking("k"), func(job *batchv1.JobTemplateSpec) { job.Spec.Template.Spec.NodeName = "node" })), "use a nodeSelector")

	scheduled := rig.Asking("k", "once-per", "Schedule")
	s.Must(s.try(cronJobWith(scheduled)))
	s.refused(s.try(cronJobWith(scheduled, func(job *batchv1.JobTemplateSpec) { job.Spec.Completions = new(int32(3)) })), "completionMode: Indexed")
	s.refused(s.try(&batchv1.Job{Spec: cronJobWith(scheduled).Spec.JobTemplate.Spec}), "is for the pods of a CronJob")

	live := deploymentWith(nil, 1)
	live.Name = "live"
	s.Create(live)
	s.refused(s.annotateAs(s.User, live, rig.Asking("k")), "locks nothing on the Deployment itself")
	s.refused(s.editAs(s.User, live, func(d client.Object) { d.(*appsv1.Deployment).Spec.Template.Annotations = rig.Asking("k") }), "Recreate")
}

func TestRolloutThatCouldNeverFinishIsRefused(t *testing.T) {
	s := newPodScene(t)
	recreate := func(spec *appsv1.DeploymentSpec) { spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }
	oneDown := func(spec *appsv1.DeploymentSpec) {
		spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))}
	}
	migrates := func(spec *appsv1.DeploymentSpec) {
		spec.Template.Spec.InitContainers = []corev1.Container{{Name: "migrate", Image: "busybox"}}
	}
	s.refused(s.try(deploymentWith(rig.Asking("k"), 1)), "Recreate")
	s.refused(s.try(deploymentWith(rig.Asking("k", "max-holders", "3"), 3)), "Recreate")
	s.refused(s.try(deploymentWith(rig.Asking("k"), 3)), "dlock.io/release-on")
	s.refused(s.try(deploymentWith(rig.Asking("k"), 2, oneDown)), "dlock.io/release-on")
	for _, sound := range []*appsv1.Deployment{
		deploymentWith(rig.Asking("k"), 1, recreate),
		deploymentWith(rig.Asking("k"), 2, recreate),
		deploymentWith(rig.Asking("k"), 1, oneDown),
		deploymentWith(rig.Asking("k"), 0),
		deploymentWith(rig.Asking("k", "max-holders", "3"), 2),
		deploymentWith(rig.Asking("k", "max-holders", "4"), 4),
		deploymentWith(rig.Asking("k", "mode", "Shared"), 5),
		deploymentWith(rig.Asking("k", "release-on", "Initialized"), 5, migrates),
	} {
		s.Must(s.try(sound))
	}
}

func TestScalingIsNotCheckedButTheNextRolloutIs(t *testing.T) {
	s := newPodScene(t)
	live := deploymentWith(rig.Asking("k", "max-holders", "2"), 1)
	live.Name = "live"
	s.Create(live)
	s.MustKubectl("", "scale", "deployment/live", "--replicas=3")
	s.refused(s.editAs(s.User, live, func(d client.Object) {
		d.(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Image = "busybox:2"
	}), "only 2 of the 3 replicas can hold the lock")
}

func TestKeyThatLooksLikeAMistakeWorksWithAWarning(t *testing.T) {
	var said strings.Builder
	s := newPodScene(t).warned(&said)
	for keys, warning := range map[string]string{
		"true":      `"true" is the name of a lock`,
		"a;b":       `"a;b" is one key`,
		"orders-db": "",
	} {
		for _, object := range append(everyWorkload(rig.Asking(keys)), rig.NewPod("", "", rig.Asking(keys))) {
			said.Reset()
			s.Must(s.try(object))
			if got := said.String(); !strings.Contains(got, warning) || warning == "" && got != "" {
				t.Errorf("%T that asks for %s: got the warnings %q, want %q", object, keys, got, warning)
			}
		}
	}

	said.Reset()
	later := s.Pod("later", nil)
	s.Must(s.annotateAs(s.User, later, rig.Asking("true, a;b")))
	s.Must(mentions(said.String(), "name what the pod guards", "put a comma between keys"))
	s.awaitKey(later, "true", v1alpha1.Held)
	s.awaitKey(later, "a;b", v1alpha1.Held)
}

func TestKubectlAppliesAPodTwiceAndShowsWarnings(t *testing.T) {
	s := newPodScene(t)
	const manifest = `{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {dlock.io/lock: "pay:{1}", dlock.io/backend: %s}},
  spec: {containers: [{name: main, image: %s, env: [{name: ARG, value: --token=$(DLOCK_TOKEN)}]}]}}`
	s.Must(mentions(s.MustKubectl(fmt.Sprintf(manifest, "typo", "reddis", "busybox"), "create", "-f-", "--validate=false"), `no LockBackend "reddis"`))

	s.MustKubectl(fmt.Sprintf(manifest, "pod", "default", "busybox:1"), "apply", "-f-", "--validate=false")
	s.MustKubectl(fmt.Sprintf(manifest, "pod", "default", "busybox:2"), "apply", "-f-", "--validate=false")
	pod := rig.NewPod(s.Namespace, "pod", nil)
	s.Must(s.AwaitUngated(s.Context(), pod))
	claim := s.awaitKey(pod, "pay:{1}", v1alpha1.Held)
	s.Must(mentions(s.MustKubectl("", "delete", "dlock", claim.Name, "--wait=false"), "Warning: the lock stays held until pod pod ends", "dlock break -n "+s.Namespace, "-- 'pay:{1}'"))
}

func TestOnlyRequestsForLocksNeedTheOperator(t *testing.T) {
	t.Parallel()
	dead := rig.New(t, rig.Options{})
	s := podScene{dead.Scene(t)}
	ana, err := dead.As(s.Context(), "ana", s.Namespace, "edit")
	s.Must(err)
	const down = "failed calling webhook"
	s.Eventually(func() error { return mentions(fmt.Sprint(s.try(rig.NewPod("", "", rig.Asking("k")))), down) })
	s.refused(s.try(cronJobWith(rig.Asking("k"))), down)
	s.refused(s.try(&v1alpha1.DistributedLock{Spec: v1alpha1.DistributedLockSpec{Key: "k"}}), down)

	foreign := map[string]string{}
	for _, prefix := range []string{"example.com", "velero.io", "lock.io", "block.io", "docker.io", "deadlock.io", "dlock.example.com"} {
		foreign[prefix+"/lock"] = "k"
	}
	s.Must(s.try(rig.NewPod("", "", foreign)))
	s.Must(s.annotateAs(ana, s.Pod("plain", nil), foreign))
	for _, workload := range append(everyWorkload(nil), everyWorkload(foreign)...) {
		s.Must(s.try(workload))
	}
	plain := deploymentWith(nil, 1)
	plain.Name = "plain"
	s.Create(plain)
	s.MustKubectl("", "scale", "deployment/plain", "--replicas=2")

	claim := &v1alpha1.DistributedLock{Spec: v1alpha1.DistributedLockSpec{Key: "k"}, ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Namespace, Name: "client",
		Annotations: map[string]string{v1alpha1.AnnotationRequestedBy: "ana", v1alpha1.AnnotationRenewedAt: "1", v1alpha1.AnnotationRetry: "true"},
	}}
	s.Must(ana.Client.Create(s.Context(), claim))
	s.Must(s.annotateAs(ana, claim, map[string]string{v1alpha1.AnnotationRenewedAt: "2", v1alpha1.AnnotationRetry: "-"}))
	s.Must(ana.Client.Delete(s.Context(), claim))

	// A pod that was misspelt before dlock came can be edited, and put right.
	misspelt := s.Pod("misspelt", nil)
	s.Must(s.annotateAs(dead.OperatorUser, misspelt, map[string]string{"dock.io/lock": "k"}))
	s.Must(s.annotateAs(ana, misspelt, map[string]string{"team": "payments"}))
	s.Must(s.annotateAs(ana, misspelt, map[string]string{"dock.io/lock": "-"}))

	// What Kubernetes' controllers do to a pod and a ReplicaSet that ask for a lock.
	pod := s.Pod("locked", nil, func(p *corev1.Pod) { p.Finalizers = []string{batchv1.JobTrackingFinalizer} })
	s.Must(s.annotateAs(dead.OperatorUser, pod, rig.Asking("k", "gated", "true", "tokens", "k=1")))
	s.Delete(pod)
	s.Patch(pod, func() { pod.Finalizers = nil })
	s.AwaitGone(pod)
	replicas := everyWorkload(rig.Asking("k"))[3]
	replicas.SetOwnerReferences(ownedBy("apps/v1", "Deployment", "web"))
	s.Must(s.try(replicas))
}
