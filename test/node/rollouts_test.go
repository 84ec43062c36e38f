package node_test

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dlock-io/dlock/test/node"
	"github.com/dlock-io/dlock/test/rig"
)

// serverTemplate describes a pod that runs until it is stopped, and takes a second over that.
func serverTemplate(s *node.Scene, annotations map[string]string) (corev1.PodTemplateSpec, *metav1.LabelSelector) {
	template := s.Journal.Template(annotations, node.Work{Linger: time.Second})
	template.Labels, template.Spec.RestartPolicy = map[string]string{"app": "web"}, corev1.RestartPolicyAlways
	return template, &metav1.LabelSelector{MatchLabels: template.Labels}
}

func newDeployment(s *node.Scene, replicas int32, annotations map[string]string) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "web"}}
	d.Spec.Replicas = &replicas
	d.Spec.Template, d.Spec.Selector = serverTemplate(s, annotations)
	return d
}

// rollOut restarts a one-replica workload, and requires that old and new never run together.
func rollOut(s *node.Scene, workload string) {
	s.T.Helper()
	s.AwaitStarted(1)
	s.MustKubectl("", "rollout", "restart", workload)
	s.AwaitStarted(2)
	s.AwaitRollout(workload)
	s.Must(s.Runs().Check(1))
}

func TestReplicasMigrateOneAtATimeAndThenRunTogether(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	d := newDeployment(s, 3, rig.Asking("schema", "release-on", "Initialized"))
	d.Spec.Template.Spec.InitContainers = []corev1.Container{s.Journal.Container("migrate", node.Work{For: time.Second})}
	s.Create(d)
	runs := s.AwaitRuns(func(runs node.Runs) bool { return runs.Of("main").Peak() == 3 })
	s.Must(runs.Of("migrate").Check(1))
	if len(runs.Of("migrate").Ended()) != 3 {
		t.Errorf("want three migrations:\n%s", runs)
	}
}

func TestOneReplicaDeploymentRollsOutOnlyByRecreate(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	d := newDeployment(s, 1, rig.Asking("k"))
	if err := s.Client.Create(s.Context(), d.DeepCopy()); err == nil || !strings.Contains(err.Error(), "Recreate") {
		t.Fatalf("a rolling update got %v, want a refusal that suggests Recreate", err)
	}
	d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	s.Create(d)
	rollOut(s, "deployment/web")
}

func TestStatefulSetPodInheritsNothingFromItsNamesake(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	set.Spec.Template, set.Spec.Selector = serverTemplate(s, rig.Asking("k"))
	s.Create(set)
	rollOut(s, "statefulset/web")
}
